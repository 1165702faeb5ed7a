//! The system calls and conventions of Linux.

pub mod conventions;
pub mod directory;
pub mod files;
mod inherited;
pub mod memory;
pub mod permissions;
pub mod preload;
pub mod process;
pub mod signals;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Nothing is lost here. The result is a `Cow` for the sake of systems whose names are not bytes.
pub fn from_bytes(bytes: &[u8]) -> Cow<'_, OsStr> {
    OsStr::from_bytes(bytes).into()
}
