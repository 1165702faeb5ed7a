//! Paths and arguments as the bytes that files hold. Nothing is lost in either direction.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub fn to_bytes(text: &(impl AsRef<OsStr> + ?Sized)) -> &[u8] {
    text.as_ref().as_bytes()
}

/// The result is a `Cow` for the sake of systems whose names are not bytes.
pub fn from_bytes(bytes: &[u8]) -> Cow<'_, OsStr> {
    OsStr::from_bytes(bytes).into()
}

pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    from_bytes(bytes).into_owned().into()
}
