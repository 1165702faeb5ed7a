//! Libraries whose device code kpack has taken out, in ELF and PE alike.
//!
//! The wrapper that a library registers for each bundle is a u32 magic, a u32 version, a pointer and 8 spare bytes.
//! Splitting changes the magic, puts the bundle's number in the spare bytes, and points every wrapper at a marker: a
//! MessagePack map with `kernel_name` and `kpack_search_paths`. The bundle's key in an archive is `NAME#NUMBER`.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::archive::MOST_PAYLOADS;
use crate::formats::bundle::Bundle;
use crate::formats::container::code::{DeviceCode, ReadOnly, pin};
use crate::formats::container::reference::{Reference, SearchPath};
use crate::formats::msgpack::Value;

const WRAPPER_SIZE: usize = 24;
const SPLIT_MAGIC: &[u8; 4] = b"HIPK";
/// The runtime reads no more of a marker.
const LARGEST_MARKER: usize = 64 << 10;
/// Each search path costs a look at a directory. AMD's tools write one.
const MOST_SEARCH_PATHS: usize = 64;

const PINNED: &str = "its device code is in kpack archives, which are files of their own";

/// Whether every wrapper leads to the archives. Any bundles that are left in the library are then stale.
pub fn are_all_split(wrappers: &[u8]) -> bool {
    !wrappers.is_empty() && wrappers.chunks(WRAPPER_SIZE).all(|wrapper| wrapper.starts_with(SPLIT_MAGIC))
}

/// Gives each split wrapper a bundle with no entries. `wrappers` is their section, which starts at `offset`.
pub fn references<'a>(wrappers: &'a [u8], offset: usize, marker: Option<&'a [u8]>) -> Result<Vec<DeviceCode<'a>>> {
    let placed = (offset..).step_by(WRAPPER_SIZE).zip(wrappers.as_chunks::<WRAPPER_SIZE>().0);
    let split = Vec::from_iter(placed.filter(|(_, wrapper)| wrapper.starts_with(SPLIT_MAGIC)));
    if split.is_empty() {
        return Ok(Vec::new());
    }
    ensure!(split.len() <= MOST_PAYLOADS, "it registers more than {MOST_PAYLOADS} bundles");
    let marker = marker.context("kpack has split it, and the marker that leads to its archives is gone")?;
    let search = Arc::new(read_marker(marker).context("its kpack marker")?);
    let references = split.into_iter().map(|(offset, wrapper)| {
        let number = u32::from_le_bytes([wrapper[16], wrapper[17], wrapper[18], wrapper[19]]);
        let mut code = DeviceCode::new(&ReadOnly, offset, Bundle::plain(wrapper, Vec::new()));
        code.reference = Some(Reference { search: Arc::clone(&search), number });
        code
    });
    Ok(references.collect())
}

/// Pins all code of a library that has references, since the splitter lays such a library out in its own way.
/// Returns whether it has any.
pub fn pin_if_split(code: &mut [DeviceCode]) -> bool {
    let is_split = code.iter().any(|code| code.reference.is_some());
    if is_split {
        pin(code, PINNED);
    }
    is_split
}

fn read_marker(marker: &[u8]) -> Result<SearchPath<'_>> {
    let map = Value::first_in(&marker[..marker.len().min(LARGEST_MARKER)]);
    let map = map.context("its MessagePack is cut short, damaged or longer than the runtime reads")?;
    let owner = map.get("kernel_name").and_then(Value::text).context("it has no kernel_name")?;
    let paths = map.get("kpack_search_paths").and_then(Value::items);
    let paths = Vec::from_iter(paths.into_iter().flatten().filter_map(Value::text));
    ensure!(!paths.is_empty(), "it has no kpack_search_paths");
    ensure!(paths.len() <= MOST_SEARCH_PATHS, "it has more than {MOST_SEARCH_PATHS} search paths");
    Ok(SearchPath { noun: "kpack archive", owner, paths, placeholder: "@GFXARCH@" })
}

/// The `kernel_name` in a key.
pub fn library_of(key: &[u8]) -> &[u8] {
    memchr::memrchr(b'#', key).map_or(key, |mark| &key[..mark])
}
