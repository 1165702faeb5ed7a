//! A compressed data file: one zstd frame that states the size of its content.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use zstd::zstd_safe::{self, CParameter};

use crate::formats::catalogue::{self, MAX_DECOMPRESSED_SIZE, ZSTD_MAGIC};

/// Higher levels gain little on catalogues until level 16, which takes ten times as long.
const DEFAULT_LEVEL: i32 = 9;
const SMALLEST_LEVEL: i32 = 19;
/// The hook holds one window in memory. This one stays in the CPU's cache, and costs about 1% in size.
const WINDOW_LOG: u32 = 20;
/// The hook's limit, which is also the default limit of zstd's own decoder.
const MAX_WINDOW: u64 = 128 << 20;

pub fn is_compressed(file: &[u8]) -> bool {
    file.starts_with(&ZSTD_MAGIC)
}

pub fn compress(content: &[u8], smallest: bool) -> Result<Vec<u8>> {
    ensure!(content.len() as u64 <= MAX_DECOMPRESSED_SIZE, "it is larger than {MAX_DECOMPRESSED_SIZE} bytes");
    let mut compressor = zstd::bulk::Compressor::new(if smallest { SMALLEST_LEVEL } else { DEFAULT_LEVEL })?;
    compressor.set_parameter(CParameter::WindowLog(WINDOW_LOG))?;
    compressor.set_parameter(CParameter::ChecksumFlag(true))?;
    Ok(compressor.compress(content)?)
}

/// Returns the content of a compressed file, and fails for every file that the hook would refuse.
pub fn decompress(file: &[u8]) -> Result<Cow<'_, [u8]>> {
    let frame_size =
        zstd_safe::find_frame_compressed_size(file).ok().context("its zstd frame is truncated or damaged")?;
    ensure!(frame_size == file.len(), "other data follows its zstd frame");
    let size = zstd_safe::get_frame_content_size(file).ok().flatten();
    let size = size.context("its zstd frame does not state the size of its content")?;
    ensure!(size <= MAX_DECOMPRESSED_SIZE, "it decompresses to over {MAX_DECOMPRESSED_SIZE} bytes");
    let (descriptor, window) = (file[4], u64::from(file[5]));
    let window = if descriptor & 0x20 == 0 { size.min((8 + (window & 7)) << (7 + (window >> 3))) } else { size };
    ensure!(descriptor & 3 == 0 && window <= MAX_WINDOW, "its zstd frame needs a dictionary or a window over 128 MiB");
    catalogue::content(file)
}
