//! One zstd frame (RFC 8878) that never holds the header's magic, since shipped readers cut a bundle there.
//!
//! ```text
//! magic, descriptor, [window size], [content size], blocks..., [checksum]
//! ```
//!
//! AMD's kpack splitter reads only a bundle's first frame, so there is never a second. The frame is written in parts
//! instead: each is a run of blocks from an encoder of its own, and refers to nothing before it. So only one part has
//! to be in memory, and a part that spells the magic can be written again in another way.

use std::io::SeekFrom;
use std::ops::Range;

use anyhow::{Result, ensure};
use memchr::memmem;
use xxhash_rust::xxh64::Xxh64;

use super::encoder::{Directive, Encoder, Parameter};
use super::header::MAGIC;
use super::matches::{SearchResult, WINDOW_LOG};
use super::options::Options;
use super::search::{LOOKAHEAD, MatchSearch, SAMPLE_SIZE};
use super::shared_buffer::SharedBuffer;
use crate::base::Sink;
use crate::base::threads;

pub const FRAME_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// The bit of the descriptor which says that the frame ends in a checksum.
pub const HAS_CHECKSUM: u8 = 1 << 2;

/// At most this much of a magic can lie in earlier output, with its end in the next.
const TAIL_SIZE: usize = MAGIC.len() - 1;

pub struct FrameWriter<'a, S> {
    sink: &'a mut S,
    options: Options,
    start: u64,
    header: Vec<u8>,
    state: FrameState,
}

/// What has been written so far. An abandoned part is undone by going back to a copy of this.
#[derive(Clone)]
struct FrameState {
    content_left: u64,
    checksum: Xxh64,
    /// The last bytes of output, to find a magic that spans two writes.
    tail: [u8; TAIL_SIZE],
}

impl<'a, S: Sink> FrameWriter<'a, S> {
    /// Starts a frame of `size` bytes of content at the sink's position.
    pub fn new(sink: &'a mut S, size: u64, options: Options) -> Result<Self> {
        let (start, header) = (sink.stream_position()?, frame_header(size));
        sink.write_all(&header)?;
        let tail = *header.last_chunk().expect("a header is longer than the magic");
        Ok(Self {
            sink,
            options,
            start,
            header,
            state: FrameState { content_left: size, checksum: Xxh64::new(0), tail },
        })
    }

    /// Adds `range` of the buffer to the frame's content.
    pub fn write(&mut self, content: &SharedBuffer, range: Range<usize>) -> Result<()> {
        if self.try_part(content, range.clone(), None)? {
            return Ok(());
        }
        // Halving always ends: one byte is stored as it is, and no byte of such a block's header is a letter of the
        // magic.
        ensure!(range.len() > 1, "cannot keep the header's magic out of its data");
        // Ending a block inside each magic of the content keeps its letters apart among the literals,
        // and moving every other block's end changes whatever spelled it by chance.
        let magics = memmem::find_iter(&content.up_to(range.end)?[range.start..], MAGIC);
        let block_ends: Vec<_> = [1].into_iter().chain(magics.map(|at| at + 2)).collect();
        if self.try_part(content, range.clone(), Some(&block_ends))? {
            return Ok(());
        }
        let middle = range.start.midpoint(range.end);
        self.write(content, range.start..middle)?;
        self.write(content, middle..range.end)
    }

    /// Ends the frame, and gives the position of its end.
    pub fn finish(mut self) -> Result<u64> {
        let checksum = (self.state.checksum.digest() as u32).to_le_bytes();
        if !holds_magic(&[&self.state.tail[..], &checksum].concat()) {
            self.sink.write_all(&checksum)?;
            return Ok(self.sink.stream_position()?);
        }
        // The checksum is optional. Without it, our reader checks the header's MD5.
        let end = self.sink.stream_position()?;
        self.header[FRAME_MAGIC.len()] &= !HAS_CHECKSUM;
        self.sink.seek(SeekFrom::Start(self.start))?;
        self.sink.write_all(&self.header)?;
        Ok(end)
    }

    /// Takes the part back and returns false if it would hold the magic.
    ///
    /// `forced_ends` count from the start of the part, and take the place of the block ends that a search chooses.
    fn try_part(&mut self, content: &SharedBuffer, range: Range<usize>, forced_ends: Option<&[usize]>) -> Result<bool> {
        let (position, before) = (self.sink.stream_position()?, self.state.clone());
        let is_first = position == self.start + self.header.len() as u64;
        let is_clean = self.encode_part(content, range, forced_ends, is_first)?;
        if !is_clean {
            self.sink.seek(SeekFrom::Start(position))?;
            self.state = before;
        }
        Ok(is_clean)
    }

    /// Stops and returns false at the first output that holds the magic.
    fn encode_part(
        &mut self,
        content: &SharedBuffer,
        range: Range<usize>,
        forced_ends: Option<&[usize]>,
        is_first: bool,
    ) -> Result<bool> {
        let part_up_to = |end: usize| content.up_to(end).map(|bytes| &bytes[range.start..]);
        let mut search =
            MatchSearch::new(part_up_to(range.end.min(range.start + SAMPLE_SIZE))?, range.len(), self.options);
        let mut encoder = encoder(range.len(), self.options, &search, forced_ends.is_some())?;
        if !is_first {
            encoder.continue_frame(part_up_to(range.start)?)?;
        }
        self.state.content_left -= range.len() as u64;
        let last = if self.state.content_left == 0 { Directive::ZSTD_e_end } else { Directive::ZSTD_e_flush };
        let (size, step) = (range.len(), search.step(range.len()));

        let mut search = |start: usize| match start < size {
            true => part_up_to(range.start + size.min(start + step + LOOKAHEAD))
                .map(|data| search.matches(data, start..size.min(start + step))),
            false => Ok(SearchResult::default()),
        };
        let mut buffer = vec![0; (size + 1024).min(512 << 10)];
        let mut encode = |start: usize, found: SearchResult| {
            let data = part_up_to(range.start + size.min(start + step))?;
            self.state.checksum.update(&data[start..]);
            encoder.add_matches(found.matches);
            let ends = forced_ends.unwrap_or(&found.block_ends).iter();
            let ends = ends.filter(|&&end| start < end && end <= data.len() && end < size);
            let flushes = ends.map(|&end| (end, Directive::ZSTD_e_flush));
            let at_end = if data.len() == size { last } else { Directive::ZSTD_e_continue };
            for (end, directive) in flushes.chain([(data.len(), at_end)]) {
                loop {
                    let (blocks, is_done) = encoder.encode(&data[..end], &mut buffer, directive)?;
                    if !self.write_unless_magic(blocks)? {
                        return anyhow::Ok(false);
                    }
                    if is_done {
                        break;
                    }
                }
            }
            Ok(true)
        };

        let mut found = search(0)?;
        for start in (0..size.max(1)).step_by(step) {
            // A thread that is free, or done with the MD5, codes one step while the next is searched.
            let (next, is_clean) = threads::join(|| search(start + step), || encode(start, found));
            if !is_clean? {
                return Ok(false);
            }
            found = next?;
        }
        Ok(true)
    }

    fn write_unless_magic(&mut self, bytes: &[u8]) -> Result<bool> {
        let seam = [&self.state.tail[..], &bytes[..bytes.len().min(TAIL_SIZE)]].concat();
        if holds_magic(&seam) || holds_magic(bytes) {
            return Ok(false);
        }
        self.state.tail = *bytes.last_chunk().or(seam.last_chunk()).expect("the seam holds the old tail");
        self.sink.write_all(bytes)?;
        Ok(true)
    }
}

fn holds_magic(bytes: &[u8]) -> bool {
    memmem::find(bytes, MAGIC).is_some()
}

/// The header that zstd itself writes for this much content, unless the size would spell the magic.
fn frame_header(size: u64) -> Vec<u8> {
    const WINDOW_IS_CONTENT: u8 = 1 << 5;
    const WINDOW: u8 = (WINDOW_LOG as u8 - 10) << 3;
    let (width_code, field) = match size {
        0..0x100 => (0, vec![size as u8]),
        0x100..0x1_0100 => (1, ((size - 0x100) as u16).to_le_bytes().to_vec()),
        0x1_0100..0xffff_ffff => (2, (size as u32).to_le_bytes().to_vec()),
        _ => (3, size.to_le_bytes().to_vec()),
    };
    let descriptor = width_code << 6 | HAS_CHECKSUM;
    if holds_magic(&field) {
        [&FRAME_MAGIC[..], &[HAS_CHECKSUM, WINDOW]].concat()
    } else if size <= 1 << WINDOW_LOG {
        [&FRAME_MAGIC[..], &[descriptor | WINDOW_IS_CONTENT], &field].concat()
    } else {
        [&FRAME_MAGIC[..], &[descriptor, WINDOW], &field].concat()
    }
}

fn encoder<'a>(size: usize, options: Options, search: &MatchSearch, has_forced_ends: bool) -> Result<Encoder<'a>> {
    const LITERAL_COMPRESSION: Parameter = Parameter::ZSTD_c_experimentalParam5;
    const SPLIT_AFTER_SEARCH: Parameter = Parameter::ZSTD_c_experimentalParam13;
    const FIND_REPEATED_OFFSETS: Parameter = Parameter::ZSTD_c_experimentalParam19;
    const SPLIT_BEFORE_SEARCH: Parameter = Parameter::ZSTD_c_experimentalParam20;
    const NO_SPLITTING: i32 = 1;
    const MIN_TABLE_LOG: i32 = 6;
    const ENABLE: i32 = 1;
    const DISABLE: i32 = 2;
    let takes_matches = !matches!(search, MatchSearch::Zstd);
    let mut parameters = vec![
        (Parameter::ZSTD_c_compressionLevel, options.level),
        (Parameter::ZSTD_c_windowLog, WINDOW_LOG as i32),
        (Parameter::ZSTD_c_enableLongDistanceMatching, if takes_matches { DISABLE } else { ENABLE }),
    ];
    parameters.extend(options.raw_literals.then_some((LITERAL_COMPRESSION, DISABLE)));
    if takes_matches {
        parameters.push((FIND_REPEATED_OFFSETS, ENABLE));
        // zstd would clear tables that it then has no use for.
        parameters.extend([Parameter::ZSTD_c_hashLog, Parameter::ZSTD_c_chainLog].map(|table| (table, MIN_TABLE_LOG)));
    }
    if let MatchSearch::Optimal(_) = search {
        // With our matches, the strategy only says how much care goes into a block's codes.
        parameters.push((Parameter::ZSTD_c_strategy, zstd_sys::ZSTD_strategy::ZSTD_btultra2 as i32));
        if !has_forced_ends {
            parameters.extend([(SPLIT_BEFORE_SEARCH, NO_SPLITTING), (SPLIT_AFTER_SEARCH, DISABLE)]);
        }
    }
    Encoder::new(size, &parameters, takes_matches)
}

#[cfg(test)]
mod tests {
    use zstd::zstd_safe::get_frame_content_size;

    use super::*;

    #[test]
    fn zstd_reads_the_size_in_a_header_unless_it_is_the_magic() {
        for size in [0, 255, 256, 65_791, 65_792, 1 << 27, (1 << 27) + 1, (1 << 32) - 1, 1 << 32, 1 << 40] {
            assert_eq!(get_frame_content_size(&frame_header(size)).unwrap(), Some(size));
        }
        let magic = u64::from(u32::from_le_bytes(*MAGIC));
        for size in [magic, magic << 8] {
            assert!(!holds_magic(&frame_header(size)));
            assert_eq!(get_frame_content_size(&frame_header(size)).unwrap(), None);
        }
    }

    #[test]
    fn a_checksum_that_spells_the_magic_is_left_out() {
        // The frame stores these bytes as they are, so the checksum's first byte follows the letters.
        let ends_in_magic = |content: &Vec<u8>| xxhash_rust::xxh64::xxh64(content, 0) as u8 == b'B';
        let content = (0_u32..).map(|count| [&count.to_le_bytes()[..], b"CCO"].concat()).find(ends_in_magic).unwrap();
        let container = super::super::compress_to_vec(&content, Options::default()).unwrap();
        assert!(container.ends_with(b"CCO"));
        assert_eq!(zstd::decode_all(&container[24..]).unwrap(), content);
    }
}
