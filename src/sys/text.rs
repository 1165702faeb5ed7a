//! Paths and arguments as the bytes that files hold: a name's own bytes on Linux, and UTF-8 on Windows.

use std::ffi::OsStr;
use std::path::PathBuf;

pub use super::system::from_bytes;

pub fn to_bytes(text: &(impl AsRef<OsStr> + ?Sized)) -> &[u8] {
    text.as_ref().as_encoded_bytes()
}

pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    from_bytes(bytes).into_owned().into()
}

pub fn strip_prefix<'a>(text: &'a OsStr, prefix: &str) -> Option<&'a OsStr> {
    let rest = to_bytes(text).strip_prefix(prefix.as_bytes())?;
    // SAFETY: encoded bytes may be cut right after any UTF-8 text.
    Some(unsafe { OsStr::from_encoded_bytes_unchecked(rest) })
}

/// Cuts `text` into at most `count` parts, at an ASCII character.
pub fn split(text: &OsStr, separator: u8, count: usize) -> impl Iterator<Item = &OsStr> {
    assert!(separator.is_ascii());
    let parts = to_bytes(text).splitn(count, move |&byte| byte == separator);
    // SAFETY: encoded bytes may be cut on both sides of an ASCII character.
    parts.map(|part| unsafe { OsStr::from_encoded_bytes_unchecked(part) })
}
