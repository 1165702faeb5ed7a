//! The container of clang's new offload driver, found in `.llvm.offloading`.
//!
//! ```text
//! header   10 FF 10 AD, u32 version, u64 total size, u64 offset of the entries, u64 size (1) or count (2) of them
//! entry    u16 image kind, u16 offload kind, u32 flags, u64 offset and count of strings, u64 offset and size of image
//! string   u64 offsets of a key and a value that end in NUL; version 2 adds the value's u64 size
//! ```

use anyhow::{Context, Result, bail, ensure};

use super::code::{DeviceCode, ReadOnly};
use super::found::Found;
use super::loose::Loose;
use crate::formats::bundle::{Bundle, Row};
use crate::formats::span;

const MAGIC: &[u8] = b"\x10\xff\x10\xad";
pub const PINNED: &str = "its device code is in the new offload driver's container, which is not rewritten";
const HEADER_SIZE: u64 = 32;
const ENTRY_SIZE: u64 = 40;
/// Real entries have a handful of strings, and the ones that we read are a few words long.
const STRING_LIMIT: usize = 1024;

pub fn recognises(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

pub fn open(file: &[u8]) -> Result<Found<'_>> {
    let mut code = Vec::new();
    scan(file, 0, &mut code)?;
    Ok(Found::new(code, Loose))
}

/// Adds the offload binaries in `bytes`, which lie at `offset` in their file.
pub fn scan<'a>(bytes: &'a [u8], offset: usize, code: &mut Vec<DeviceCode<'a>>) -> Result<()> {
    let mut end = 0;
    while let Some(zeros) = bytes[end..].iter().position(|&byte| byte != 0) {
        let start = end + zeros;
        ensure!(bytes[start..].starts_with(MAGIC), "the bytes at {start:#x} are neither an offload binary nor padding");
        let (stored, entries) = parse(&bytes[start..])?;
        let mut binary = DeviceCode::new(&ReadOnly, offset + start, Bundle::plain(stored, entries));
        binary.pinned = Some(PINNED.to_owned());
        code.push(binary);
        end = start + stored.len();
    }
    Ok(())
}

fn parse(bytes: &[u8]) -> Result<(&[u8], Vec<Row>)> {
    let (version, len) = (word(bytes, 0)? >> 32, word(bytes, 8)?);
    let bytes = span(bytes, 0, len).filter(|_| len >= HEADER_SIZE).context("an offload binary is cut short")?;
    let (count, string_size) = match version {
        1 => (1, 16),
        2 => (word(bytes, 24)?, 24),
        _ => bail!("offload binary version {version} is not supported"),
    };
    let entries =
        span(bytes, word(bytes, 16)?, count.saturating_mul(ENTRY_SIZE)).context("an offload binary is cut short")?;
    let images = entries.chunks(ENTRY_SIZE as usize).map(|entry| image(bytes, entry, string_size));
    Ok((bytes, images.collect::<Result<_>>()?))
}

/// The ID is spelled as the bundler would.
fn image(bytes: &[u8], entry: &[u8], string_size: u64) -> Result<Row> {
    let kind = match (word(entry, 0)? >> 16) as u16 {
        1 => "openmp",
        2 => "cuda",
        3 | 4 => "hip", // LLVM 19 and 22, between which these became bit flags.
        8 => "sycl",
        _ => "unknown",
    };
    let string_count = word(entry, 16)?;
    ensure!(string_count <= STRING_LIMIT as u64, "an offload binary has more than {STRING_LIMIT} strings");
    let strings = span(bytes, word(entry, 8)?, string_count * string_size).context("an offload binary is cut short")?;
    let value_of = |key: &str| {
        let row = strings.chunks(string_size as usize).find(|row| string(bytes, row, 0) == Some(key));
        row.and_then(|row| string(bytes, row, 8)).unwrap_or_default()
    };
    let triple = value_of("triple");
    let missing_fields = "-".repeat(3usize.saturating_sub(triple.matches('-').count()));
    let id = format!("{kind}-{triple}{missing_fields}-{}", value_of("arch")).escape_debug().to_string();

    let (offset, size) = (word(entry, 24)?, word(entry, 32)?);
    ensure!(span(bytes, offset, size).is_some(), "entry {id} runs past the end of its offload binary");
    Ok(Row { id, offset, size })
}

fn string<'a>(bytes: &'a [u8], row: &[u8], field: usize) -> Option<&'a str> {
    let rest = bytes.get(word(row, field).ok()? as usize..)?;
    std::ffi::CStr::from_bytes_until_nul(&rest[..rest.len().min(STRING_LIMIT)]).ok()?.to_str().ok()
}

fn word(bytes: &[u8], offset: usize) -> Result<u64> {
    let word = bytes.get(offset..).and_then(<[u8]>::first_chunk).context("an offload binary is cut short")?;
    Ok(u64::from_le_bytes(*word))
}
