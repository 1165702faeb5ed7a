//! The sections of device code in a host file, as far as they are the same in ELF and in COFF.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};

use super::bundle_file::BinaryBundle;
use super::code::{DeviceCode, Form, ReadOnly};
use crate::base::release;
use crate::formats::bundle::{self, Bundle};
use crate::formats::{is_zero, word_at};

pub const HIP_SECTION: &[u8] = b".hip_fatbin";
/// The second holds the finished images of a link with `-r`, which a later link must not take for its input.
pub const OFFLOAD_SECTIONS: [&[u8]; 2] = [b".llvm.offloading", b".llvm.offloading.relocatable"];
/// Each one costs a pass over the pointers. Real files have one for HIP and one for each SYCL target.
pub const MOST_LOADED_SECTIONS: usize = 256;
/// Code that reads a bundle names its header, or an entry. Searching for more would find chance matches.
pub const HEADER_BYTES_SEARCHED: usize = 64;
pub const STILL_TO_BE_LINKED: &str = "its device code is still to be linked (-fgpu-rdc)";

const UNKNOWN_ID: &str = "hip-unknown----";
/// "FPIH" and version 1: the word before the pointer in each wrapper that a HIP program registers.
const WRAPPER_MAGIC: u64 = 0x1_4849_5046;

/// Whether the pointer at `slot` is that of a HIP wrapper.
pub fn is_in_wrapper(file: &[u8], slot: usize) -> bool {
    word_at(file, slot.wrapping_sub(8)) == Some(WRAPPER_MAGIC)
}

/// What a program registers as a bundle, and is none that we know.
struct Unknown;

impl Form for Unknown {
    fn fault(&self) -> Option<&'static str> {
        Some("is registered, but is no offload bundle")
    }
}

/// Adds the bundles of a HIP section that lies at `offset` in its file. `registered` are the sorted places in it that
/// wrappers point at. The outer error is damage, and the inner one says why sound bundles cannot be replaced.
///
/// It steps from bundle to bundle by their sizes. After anything else, only a wrapper can say where the next one is.
pub fn scan_bundles<'a>(
    bytes: &'a [u8],
    offset: usize,
    registered: &[usize],
    pieces: &mut Vec<DeviceCode<'a>>,
) -> Result<Result<()>> {
    let (first, mut end) = (pieces.len(), 0);
    while let Some(zeros) = bytes[end..].iter().position(|&byte| byte != 0) {
        let start = end + zeros;
        if bundle::is_bundle(&bytes[start..]) {
            let bundle = Bundle::parse(&bytes[start..]).with_context(|| format!("bundle {}", pieces.len() - first))?;
            end = start + bundle.stored.len();
            release(bundle.stored);
            pieces.push(DeviceCode::new(&BinaryBundle, offset + start, bundle));
        } else {
            let next = registered.partition_point(|&place| place <= start);
            let is_registered = registered[..next].last().is_some_and(|&place| place >= end);
            end = registered.get(next).map_or(bytes.len(), |&place| place.min(bytes.len()));
            let unknown = Bundle::single(&bytes[start..end], UNKNOWN_ID.to_owned());
            pieces.extend(is_registered.then(|| DeviceCode::new(&Unknown, offset + start, unknown)));
        }
    }
    if pieces[first..].iter().any(|piece| piece.form.fault().is_some()) {
        return Ok(Err(anyhow!("it registers something that is no offload bundle")));
    }
    for &place in registered {
        // Looking at each bundle again would bring the whole file back into memory.
        ensure!(
            piece_at(&pieces[first..], offset + place).is_some() || bytes.get(place..).is_some_and(bundle::is_bundle),
            "the program registers a bundle at {place:#x}, and there is none"
        );
    }
    Ok(Ok(()))
}

/// The one entry in a section that the bundler has named for it.
pub fn bundler_entry(id: String, bytes: &[u8], offset: usize) -> DeviceCode<'_> {
    // The host's section holds one byte that stands for the rest of the file.
    let bytes = if id.starts_with("host-") { &[] } else { bytes };
    DeviceCode::new(&ReadOnly, offset, Bundle::single(bytes, id))
}

/// The index of the piece that starts at this offset in the file.
pub fn piece_at(pieces: &[DeviceCode], offset: usize) -> Option<usize> {
    pieces.binary_search_by_key(&offset, |piece| piece.offset).ok()
}

/// Whether there is nothing but zeros around the pieces in this part of the file.
pub fn holds_only(file: &[u8], section: Range<usize>, pieces: &[DeviceCode]) -> bool {
    let starts = std::iter::once(section.start).chain(pieces.iter().map(|piece| piece.range().end));
    let ends = pieces.iter().map(|piece| piece.offset).chain([section.end]);
    starts.zip(ends).all(|(start, end)| is_zero(&file[start..end]))
}

/// The bytes of `range`, without the `skipped` fields, which are sorted by their starts.
pub fn bytes_around<'a>(file: &'a [u8], range: Range<usize>, skipped: &[Range<usize>]) -> Vec<&'a [u8]> {
    let (Range { mut start, end }, mut parts) = (range, Vec::new());
    let inside = skipped[skipped.partition_point(|field| field.start < start)..].iter();
    for field in inside.take_while(|field| field.end <= end) {
        parts.push(&file[start.min(field.start)..field.start]);
        start = start.max(field.end);
    }
    parts.push(&file[start..end]);
    parts
}
