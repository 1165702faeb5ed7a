//! `@file` arguments, in the quoting of LLVM and the GNU tools, which is not the shell's.
//!
//! White space splits. `'` and `"` group, `\` takes the next byte literally even inside quotes,
//! and there are no comments.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result, ensure};

/// The arguments in a response file's bytes.
pub fn split(bytes: &[u8]) -> Result<Vec<OsString>> {
    let text = without_byte_order_mark(bytes)?;
    ensure!(!text.contains(&0), "a response file cannot hold a zero byte");
    let mut args = Vec::new();
    let mut current: Option<Vec<u8>> = None;
    let mut open_quote = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, open_quote) {
            (b'\\', _) => current.get_or_insert_default().push(bytes.next().unwrap_or(b'\\')),
            (_, Some(quote)) if byte == quote => open_quote = None,
            (b'"' | b'\'', None) => {
                open_quote = Some(byte);
                current.get_or_insert_default();
            }
            (b' ' | b'\t' | b'\r' | b'\n', None) => args.extend(current.take().map(OsString::from_vec)),
            _ => current.get_or_insert_default().push(byte),
        }
    }
    args.extend(current.map(OsString::from_vec));
    Ok(args)
}

/// A text file's bytes as LLVM reads them: a UTF-8 mark is dropped, and marked UTF-16 becomes UTF-8.
pub fn without_byte_order_mark(bytes: &[u8]) -> Result<Vec<u8>> {
    let (units, decode): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xff, 0xfe, rest @ ..] => (rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => (rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => return Ok(rest.to_vec()),
    };
    let units: Vec<u16> = units.as_chunks().0.iter().copied().map(decode).collect();
    Ok(String::from_utf16(&units).context("invalid UTF-16 text")?.into_bytes())
}

/// A response file from which LLVM's and the GNU tools read exactly `args`.
pub fn join(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    let mut text = Vec::new();
    for arg in args {
        text.push(b'"');
        for &byte in arg.as_ref().as_bytes() {
            if matches!(byte, b'"' | b'\\') {
                text.push(b'\\');
            }
            text.push(byte);
        }
        text.extend(b"\"\n");
    }
    text
}
