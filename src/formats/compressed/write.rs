//! Writing a container: MD5 on one thread, zstd on another.

use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;

use anyhow::{Result, ensure};
use md5::{Digest, Md5};
use memchr::memmem;

use super::header::{Format, Header, MAGIC, Method, truncated};
use super::zstd_context::{Directive, Encoder, Parameter};
use crate::io::{AtPath, Output, release, threads};

/// LLVM's default.
pub const DEFAULT_LEVEL: i32 = 3;
pub const SMALLEST_LEVEL: i32 = 19;

/// Bounds the work that is done again when a frame turns out to hold the magic.
const LARGEST_FRAME: u64 = 1 << 30;
const SLICE: usize = 2 << 20;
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

/// Writes the container of the concatenated `pieces` as the whole of `output`, which must be able to seek.
pub fn compress(pieces: &[&[u8]], options: Options, output: &mut Output) -> Result<Header> {
    let header = write_container(pieces, options, output)?;
    output.file().set_len(header.total_size).at(output.path())?;
    Ok(header)
}

/// The container of the concatenated `pieces`.
pub fn compress_to_vec(pieces: &[&[u8]], options: Options) -> Result<Vec<u8>> {
    let mut cursor = io::Cursor::new(Vec::new());
    let header = write_container(pieces, options, &mut cursor)?;
    let mut container = cursor.into_inner();
    container.truncate(header.total_size as usize);
    Ok(container)
}

/// May leave the bytes of an abandoned frame after the container's end.
fn write_container(pieces: &[&[u8]], options: Options, sink: &mut (impl Write + Seek + Send)) -> Result<Header> {
    let raw_size: u64 = pieces.iter().map(|piece| piece.len() as u64).sum();
    let format_for = |size: u64| {
        let fitting = if size > MOST_IN_FORMAT_2 { Format::V3 } else { Format::V2 };
        ensure!(options.format.is_none_or(|asked| asked >= fitting), "Uncompressed size exceeds version 2 limit");
        Ok(options.format.unwrap_or(fitting))
    };
    format_for(raw_size)?;
    // Content that does not compress grows a little, which can take it past format 2.
    let body_start = format_for(raw_size + raw_size / 8).unwrap_or(Format::V2).header_size();
    sink.seek(SeekFrom::Start(body_start as u64))?;

    let mut frames = Frames { pieces, options, sink };
    let (written, hash) = threads::parallel_up_to(if raw_size > 256 << 10 { 2 } else { 1 }, || {
        let mut starts = (0..raw_size.max(1)).step_by(LARGEST_FRAME as usize);
        rayon::join(
            || starts.try_for_each(|start| frames.write(start..raw_size.min(start + LARGEST_FRAME))),
            || hash(pieces),
        )
    });
    written?;

    let total_size = sink.stream_position()?;
    let format = format_for(raw_size.max(total_size))?;
    let header = Header { format, method: Method::Zstd, total_size, raw_size, hash };
    let mut start = header.to_bytes();
    if start.len() < body_start {
        start.extend(EMPTY_SKIPPABLE_FRAME);
    }
    ensure!(start.len() == body_start, "the compressed bundle outgrew format 2");
    sink.rewind()?;
    sink.write_all(&start)?;
    Ok(header)
}

fn hash(pieces: &[&[u8]]) -> [u8; 8] {
    let mut md5 = Md5::new();
    for slice in slices(pieces, 0..u64::MAX) {
        md5.update(slice);
        release(slice);
    }
    truncated(md5)
}

/// The bytes of `range` within the concatenated pieces, a little at a time.
fn slices<'a>(pieces: &'a [&[u8]], range: Range<u64>) -> impl Iterator<Item = &'a [u8]> {
    let mut end = 0;
    pieces.iter().flat_map(move |piece| {
        let start = end;
        end += piece.len() as u64;
        let local = |offset: u64| (offset.clamp(start, end) - start) as usize;
        piece[local(range.start)..local(range.end)].chunks(SLICE)
    })
}

/// Writes frames that do not hold the container's magic, since shipped readers cut a bundle there.
/// No magic can span two frames, as zstd's own has none of its letters.
struct Frames<'a, W> {
    pieces: &'a [&'a [u8]],
    options: Options,
    sink: &'a mut W,
}

impl<W: Write + Seek> Frames<'_, W> {
    fn write(&mut self, range: Range<u64>) -> Result<()> {
        if self.try_frame(range.clone(), &[])? {
            return Ok(());
        }
        // Ending a block inside each magic of the content keeps it apart among the literals, and
        // moving every block boundary by a byte changes whatever spelled it by chance.
        let mut block_ends = vec![range.start + 1];
        let mut finder = MagicFinder::default();
        for slice in slices(self.pieces, range.clone()) {
            finder.feed(slice, |start| block_ends.push(range.start + start + 2));
        }
        if self.try_frame(range.clone(), &block_ends)? {
            return Ok(());
        }
        ensure!(range.end - range.start > 1, "cannot keep the container's magic out of its data");
        let middle = range.start.midpoint(range.end);
        self.write(range.start..middle)?;
        self.write(middle..range.end)
    }

    /// Takes the frame back and returns false if it would hold the magic.
    fn try_frame(&mut self, range: Range<u64>, block_ends: &[u64]) -> Result<bool> {
        let frame_start = self.sink.stream_position()?;
        let size = range.end - range.start;
        let mut encoder = Encoder::new(size, &parameters(self.options))?;
        let mut buffer = vec![0; (size as usize + 1024).min(256 << 10)];
        let mut finder = MagicFinder::default();
        let mut clean = true;
        let mut position = range.start;
        let flushes = block_ends.iter().map(|&end| (end, Directive::ZSTD_e_flush));
        for (end, directive) in flushes.chain([(range.end, Directive::ZSTD_e_end)]) {
            let content = slices(self.pieces, position..end).map(|slice| (slice, Directive::ZSTD_e_continue));
            for (slice, directive) in content.chain([(&[][..], directive)]) {
                let mut rest = slice;
                loop {
                    let step = encoder.step(&mut rest, &mut buffer, directive)?;
                    finder.feed(&buffer[..step.written], |_| clean = false);
                    if !clean {
                        self.sink.seek(SeekFrom::Start(frame_start))?;
                        return Ok(false);
                    }
                    self.sink.write_all(&buffer[..step.written])?;
                    if rest.is_empty() && (step.finished || directive == Directive::ZSTD_e_continue) {
                        break;
                    }
                }
                release(slice);
            }
            position = end;
        }
        Ok(true)
    }
}

fn parameters(options: Options) -> Vec<(Parameter, i32)> {
    const LITERAL_COMPRESSION: Parameter = Parameter::ZSTD_c_experimentalParam5;
    const DISABLE: i32 = 2;
    let mut parameters = vec![
        (Parameter::ZSTD_c_compressionLevel, options.level),
        (Parameter::ZSTD_c_enableLongDistanceMatching, 1),
        (Parameter::ZSTD_c_checksumFlag, 1),
    ];
    parameters.extend(options.raw_literals.then_some((LITERAL_COMPRESSION, DISABLE)));
    parameters
}

/// Finds the magic in bytes that arrive in slices.
#[derive(Default)]
struct MagicFinder {
    seen: u64,
    tail: Vec<u8>,
}

impl MagicFinder {
    fn feed(&mut self, slice: &[u8], mut found_at: impl FnMut(u64)) {
        const OVERLAP: usize = MAGIC.len() - 1;
        let tail_start = self.seen - self.tail.len() as u64;
        self.tail.extend(&slice[..slice.len().min(OVERLAP)]);
        memmem::find_iter(&self.tail, MAGIC).for_each(|index| found_at(tail_start + index as u64));
        memmem::find_iter(slice, MAGIC).for_each(|index| found_at(self.seen + index as u64));
        if slice.len() > OVERLAP {
            self.tail = slice[slice.len() - OVERLAP..].to_vec();
        }
        self.tail.drain(..self.tail.len().saturating_sub(OVERLAP));
        self.seen += slice.len() as u64;
    }
}
