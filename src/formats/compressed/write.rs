//! Writing a container: MD5, the search for matches and their coding run side by side.

use std::io::{self, Seek, SeekFrom, Write};

use anyhow::{Result, ensure};
use fast_md5::Md5;

use super::frame;
use super::header::{Format, Header, Method, truncated};
use super::window::{Window, steps};
use crate::io::{AtPath, Output, Source, threads};

/// LLVM's default.
pub const DEFAULT_LEVEL: i32 = 3;
pub const SMALLEST_LEVEL: i32 = 19;

/// A frame's content is in memory while it is compressed.
const LARGEST_FRAME: u64 = 512 << 20;
const MOST_IN_FORMAT_2: u64 = u32::MAX as u64;
const EMPTY_SKIPPABLE_FRAME: [u8; 8] = [0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0];

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub level: i32,
    /// `None` is format 2 until a size needs format 3.
    pub format: Option<Format>,
    /// Leaves literals uncoded, so that an archive around the file can still match them.
    pub raw_literals: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { level: DEFAULT_LEVEL, format: None, raw_literals: false }
    }
}

/// Writes the container as the whole of `output`, which must be able to seek. `content` is read once, in order.
pub fn compress(content: &(impl Source + ?Sized), options: Options, output: &mut Output) -> Result<Header> {
    let header = write_container(&content, options, output)?;
    output.file().set_len(header.total_size).at(output.path())?;
    Ok(header)
}

pub fn compress_to_vec(content: &(impl Source + ?Sized), options: Options) -> Result<Vec<u8>> {
    let mut cursor = io::Cursor::new(Vec::new());
    let header = write_container(&content, options, &mut cursor)?;
    let mut container = cursor.into_inner();
    container.truncate(header.total_size as usize);
    Ok(container)
}

/// May leave the bytes of an abandoned frame after the container's end.
fn write_container(content: &dyn Source, options: Options, sink: &mut (impl Write + Seek + Send)) -> Result<Header> {
    let raw_size = content.size();
    let format_for = |size: u64| {
        let fitting = if size > MOST_IN_FORMAT_2 { Format::V3 } else { Format::V2 };
        ensure!(options.format.is_none_or(|asked| asked >= fitting), "Uncompressed size exceeds version 2 limit");
        Ok(options.format.unwrap_or(fitting))
    };
    format_for(raw_size)?;
    // Content that does not compress grows a little, which can take it past format 2.
    let body_start = format_for(raw_size + raw_size / 8).unwrap_or(Format::V2).header_size();
    sink.seek(SeekFrom::Start(body_start as u64))?;

    let mut md5 = Md5::new();
    threads::parallel_up_to(if raw_size > 128 << 10 { 3 } else { 1 }, || {
        for start in (0..raw_size.max(1)).step_by(LARGEST_FRAME as usize) {
            let window = Window::new(content, start..raw_size.min(start + LARGEST_FRAME))?;
            let whole = 0..window.size();
            let (written, hashed) = rayon::join(
                || frame::write(&window, whole.clone(), options, sink),
                || {
                    steps(whole.clone())
                        .try_for_each(|step| window.up_to(step.end).map(|bytes| md5.update(&bytes[step])))
                },
            );
            written.and(hashed)?;
        }
        anyhow::Ok(())
    })?;

    let total_size = sink.stream_position()?;
    let format = format_for(raw_size.max(total_size))?;
    let header = Header { format, method: Method::Zstd, total_size, raw_size, hash: truncated(md5) };
    let mut start = header.to_bytes();
    if start.len() < body_start {
        start.extend(EMPTY_SKIPPABLE_FRAME);
    }
    ensure!(start.len() == body_start, "the compressed bundle outgrew format 2");
    sink.rewind()?;
    sink.write_all(&start)?;
    Ok(header)
}
