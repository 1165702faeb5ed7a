//! Windows 10 and later, with either MSVC or MinGW. `unix` documents the items that the two have in common.
//!
//! Every path passes through the standard library, which lifts the limit of 260 characters.

mod call;
pub mod conventions;
pub mod directory;
pub mod files;
pub mod memory;
mod metadata;
pub mod permissions;
pub mod preload;
pub mod process;
mod security;
pub mod signals;
mod streams;

use std::borrow::Cow;
use std::ffi::OsStr;

/// What is not UTF-8 becomes a replacement character.
pub fn from_bytes(bytes: &[u8]) -> Cow<'_, OsStr> {
    match String::from_utf8_lossy(bytes) {
        Cow::Borrowed(text) => Cow::Borrowed(text.as_ref()),
        Cow::Owned(text) => Cow::Owned(text.into()),
    }
}
