//! The archives in which Intel's `ocloc` stores one program for several GPUs.
//!
//! Each is an `ar` archive with no symbol index. A member such as `64.12.60.7` or `64.dg2` is the code for one GPU, and
//! `generic_ir` is SPIR-V for the others. Members named `pad_N` align the next member's contents to 8 bytes.

use std::ops::Range;

use anyhow::{Context, Result};

use crate::formats::{ar, zebin};

const HEADER_SIZE: usize = 60;
const SIZE_FIELD: Range<usize> = 48..58;
const ALIGNMENT: usize = 8;

pub struct OclocMember {
    /// Where its contents are in the archive.
    pub range: Range<usize>,
    /// Such as `intel_gpu_12_60_7`, if the member says.
    pub gpu: Option<String>,
}

/// Returns the members without the padding, or `None` if `image` is no such archive or names no GPU.
pub fn members(image: &[u8]) -> Option<Vec<OclocMember>> {
    let first_name = image.strip_prefix(&object::archive::MAGIC)?;
    if [&b"/ "[..], b"/SYM64/", b"#1/"].iter().any(|name| first_name.starts_with(name)) {
        return None;
    }
    let mut members = Vec::new();
    for member in ar::members(image).ok()?.into_iter().filter(|member| !member.name.starts_with(b"pad_")) {
        let (start, contents) = member.content?;
        let gpu = zebin::is_zebin(contents).then(|| zebin::gpu(contents).ok()?).flatten();
        members.push(OclocMember { range: start..start + contents.len(), gpu });
    }
    members.iter().any(|member| member.gpu.is_some()).then_some(members)
}

/// Returns `archive` with only the given members, each as the offset of its old contents and its new contents.
pub fn rebuild<'a>(archive: &[u8], members: impl Iterator<Item = (usize, &'a [u8])>) -> Result<Vec<u8>> {
    let first = ar::members(archive)?.first().and_then(|member| member.content).context("the archive is empty")?;
    // The table of long names comes before the first member.
    let mut new = archive[..first.0 - HEADER_SIZE].to_vec();
    for (index, (start, contents)) in members.enumerate() {
        if start.is_multiple_of(ALIGNMENT) && !(new.len() + HEADER_SIZE).is_multiple_of(ALIGNMENT) {
            let header = format!("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", format!("pad_{index}/"), 0, 0, 0, 644, 0);
            let size = ALIGNMENT - (new.len() + 2 * HEADER_SIZE) % ALIGNMENT;
            append(&mut new, header.as_bytes(), &[b' '; ALIGNMENT][..size]);
        }
        append(&mut new, &archive[start - HEADER_SIZE..start], contents);
    }
    Ok(new)
}

fn append(archive: &mut Vec<u8>, header: &[u8], contents: &[u8]) {
    archive.extend_from_slice(&header[..SIZE_FIELD.start]);
    archive.extend_from_slice(format!("{:<1$}", contents.len(), SIZE_FIELD.len()).as_bytes());
    archive.extend_from_slice(&header[SIZE_FIELD.end..]);
    archive.extend_from_slice(contents);
    archive.resize(archive.len().next_multiple_of(2), b'\n');
}
