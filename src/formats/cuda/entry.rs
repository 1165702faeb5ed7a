//! One entry of a fat binary: a header of 64 bytes or more, and a payload that is padded to 8 bytes.
//!
//! ```text
//!  0  u16 kind: 1 PTX, 2 cubin, 8 LTO IR     28  u32 architecture: 90 is sm_90 or compute_90
//!  2  u16 version, 0x0101                    32  u32 offset and u32 size of the source file's name
//!  4  u32 size of the header                 40  u64 flags
//!  8  u64 size of the padded payload         48  u64 nonzero if the payload is obfuscated
//! 16  u32 compressed size, or 0              56  u64 decompressed size, or 0
//! 20  u32 offset of the options, u16 minor and u16 major version of the code
//! ```

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

use super::target::{CodeKind, Suffix, Target};
use crate::base::{Source, memory};
use crate::formats::{span, zstd_frame};

pub const ALIGNMENT: usize = 8;
pub(super) const MIN_HEADER_SIZE: usize = 64;
const VERSION: u64 = 0x0101;
/// The compressed size has 32 bits, and the largest real entries are about 100 MB.
const MAX_CODE_SIZE: u64 = u32::MAX as u64;
/// One byte of an LZ4 block stands for at most this many.
const MAX_LZ4_RATIO: u64 = 255;

const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const ARCHITECTURE_SPECIFIC: u64 = 0x10_0000;
const FAMILY_SPECIFIC: u64 = 0x20_0000;
/// These describe the host, the producer and the debug level. The last is set on every cubin from sm_100 on.
const DESCRIPTIVE_FLAGS: u64 = 0xfff | 0x100_0000;
const KNOWN_FLAGS: u64 = DESCRIPTIVE_FLAGS | LZ4 | ZSTD | ARCHITECTURE_SPECIFIC | FAMILY_SPECIFIC;

/// The offset and width of an integer in the header.
#[derive(Clone, Copy)]
struct Field(usize, usize);

const KIND: Field = Field(0, 2);
const ENTRY_VERSION: Field = Field(2, 2);
const HEADER_SIZE: Field = Field(4, 4);
const PADDED_SIZE: Field = Field(8, 8);
const COMPRESSED_SIZE: Field = Field(16, 4);
const ARCHITECTURE: Field = Field(28, 4);
const FLAGS: Field = Field(40, 8);
const OBFUSCATION: Field = Field(48, 8);
const DECOMPRESSED_SIZE: Field = Field(56, 8);

impl Field {
    fn get(self, header: &[u8]) -> u64 {
        let mut bytes = [0; 8];
        bytes[..self.1].copy_from_slice(&header[self.0..][..self.1]);
        u64::from_le_bytes(bytes)
    }

    fn set(self, header: &mut [u8], value: u64) {
        header[self.0..][..self.1].copy_from_slice(&value.to_le_bytes()[..self.1]);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Plain,
    Lz4,
    Zstd,
    /// The entry is of another kind than PTX or cubin, or is stored in an unknown way. It is only ever copied.
    Opaque,
}

pub struct Entry<'a> {
    /// The header and the padded payload.
    pub stored: &'a [u8],
    pub(super) header_size: usize,
    pub target: Target,
    pub codec: Codec,
    /// For a compressed entry, this is without its padding.
    pub payload: &'a [u8],
    /// The size of [`Self::code`].
    pub code_size: u64,
}

impl<'a> Entry<'a> {
    pub(super) fn parse(data: &'a [u8]) -> Result<Self> {
        let header = data.get(..MIN_HEADER_SIZE).context("its header is truncated")?;
        let (header_size, padded_size) = (HEADER_SIZE.get(header) as usize, PADDED_SIZE.get(header));
        ensure!(header_size >= MIN_HEADER_SIZE, "its header claims {header_size} bytes, fewer than {MIN_HEADER_SIZE}");
        let payload = span(data, header_size as u64, padded_size).with_context(|| {
            format!("it claims {header_size} + {padded_size} bytes, past the end of the fat binary")
        })?;
        let flags = FLAGS.get(header);
        let suffix = match flags & (ARCHITECTURE_SPECIFIC | FAMILY_SPECIFIC) {
            ARCHITECTURE_SPECIFIC => Suffix::Architecture,
            FAMILY_SPECIFIC => Suffix::Family,
            _ => Suffix::None,
        };
        let kind = CodeKind::numbered(KIND.get(header) as u16);
        let target = Target { kind, architecture: ARCHITECTURE.get(header) as u32, suffix };
        let stored = &data[..header_size + payload.len()];
        let opaque = Self { stored, header_size, target, codec: Codec::Opaque, payload, code_size: padded_size };
        let codec = match flags & (LZ4 | ZSTD) {
            _ if !kind.is_loadable() || opaque.unexpected().is_some() => return Ok(opaque),
            LZ4 => Codec::Lz4,
            ZSTD => Codec::Zstd,
            _ => return Ok(Self { codec: Codec::Plain, ..opaque }),
        };
        let (compressed_size, code_size) = (COMPRESSED_SIZE.get(header), DECOMPRESSED_SIZE.get(header));
        let payload = span(payload, 0, compressed_size)
            .with_context(|| format!("it claims {compressed_size} compressed bytes in a payload of {padded_size}"))?;
        let limit =
            if codec == Codec::Lz4 { MAX_CODE_SIZE.min(compressed_size * MAX_LZ4_RATIO) } else { MAX_CODE_SIZE };
        ensure!(code_size <= limit, "it claims {code_size} decompressed bytes; the limit is {limit}");
        Ok(Self { codec, payload, code_size, ..opaque })
    }

    /// Describes what no known compiler writes into the header of a cubin or of PTX.
    pub(super) fn unexpected(&self) -> Option<String> {
        let (version, flags) = (ENTRY_VERSION.get(self.stored), FLAGS.get(self.stored));
        let has_both = |pair: u64| flags & pair == pair;
        let has_sizes = COMPRESSED_SIZE.get(self.stored) != 0 || DECOMPRESSED_SIZE.get(self.stored) != 0;
        if !self.target.kind.is_loadable() {
            None
        } else if version != VERSION {
            Some(format!("the unknown version {version:#x}"))
        } else if flags & !KNOWN_FLAGS != 0 || has_both(LZ4 | ZSTD) || has_both(ARCHITECTURE_SPECIFIC | FAMILY_SPECIFIC)
        {
            Some(format!("the unknown flags {flags:#x}"))
        } else if OBFUSCATION.get(self.stored) != 0 || has_sizes && flags & (LZ4 | ZSTD) == 0 {
            Some("an unknown encoding".to_owned())
        } else {
            let padding = &self.stored[self.header_size + self.payload.len()..];
            padding.iter().any(|&byte| byte != 0).then(|| "other data after its payload".to_owned())
        }
    }

    pub fn is_compressed(&self) -> bool {
        matches!(self.codec, Codec::Lz4 | Codec::Zstd)
    }

    /// Returns the payload, decompressed if it is compressed.
    pub fn code(&self) -> Result<Cow<'a, [u8]>> {
        if !self.is_compressed() {
            return Ok(self.payload.into());
        }
        let mut code = Vec::new();
        self.append_code(&mut code).map(|()| code.into())
    }

    /// The number of bytes that [`Self::append_decompressed`] adds.
    pub(super) fn decompressed_size(&self) -> u64 {
        match self.is_compressed() {
            true => self.header_size as u64 + self.code_size.next_multiple_of(ALIGNMENT as u64),
            false => self.stored.size(),
        }
    }

    /// Appends the whole entry in its plain form.
    pub(super) fn append_decompressed(&self, output: &mut Vec<u8>) -> Result<()> {
        if !self.is_compressed() {
            output.extend(self.stored);
            return Ok(());
        }
        let end = output.len() + self.decompressed_size() as usize;
        output.extend(self.header_for(self.code_size, 0, 0));
        self.append_code(output)?;
        output.resize(end, 0);
        Ok(())
    }

    /// Returns the whole entry with `frame`, a zstd frame of its code, as the payload.
    pub fn with_zstd_frame(&self, frame: &[u8]) -> Result<Vec<u8>> {
        let size = frame.size().max(self.code_size);
        ensure!(size <= MAX_CODE_SIZE, "an entry of {size} bytes cannot be compressed; the limit is {MAX_CODE_SIZE}");
        let mut entry = self.header_for(frame.size(), ZSTD, self.code_size);
        entry.extend(frame);
        entry.resize(self.header_size + frame.len().next_multiple_of(ALIGNMENT), 0);
        Ok(entry)
    }

    /// Both `codec_flag` and `decompressed_size` are zero for a plain payload.
    fn header_for(&self, payload_size: u64, codec_flag: u64, decompressed_size: u64) -> Vec<u8> {
        let mut header = self.stored[..self.header_size].to_vec();
        PADDED_SIZE.set(&mut header, payload_size.next_multiple_of(ALIGNMENT as u64));
        COMPRESSED_SIZE.set(&mut header, if codec_flag == 0 { 0 } else { payload_size });
        FLAGS.set(&mut header, FLAGS.get(self.stored) & !(LZ4 | ZSTD) | codec_flag);
        DECOMPRESSED_SIZE.set(&mut header, decompressed_size);
        header
    }

    fn append_code(&self, output: &mut Vec<u8>) -> Result<()> {
        let (start, expected) = (output.len(), self.code_size as usize);
        memory::refusable(|| output.try_reserve(expected + ALIGNMENT))?;
        let size = if self.codec == Codec::Lz4 {
            output.resize(start + expected, 0);
            lz4_flex::block::decompress_into(self.payload, &mut output[start..]).context("its LZ4 block is damaged")?
        } else {
            zstd_frame::append_content(self.payload, output).context("its zstd frame is damaged")?
        };
        ensure!(size == expected, "it decompresses to {size} bytes, but claims {expected}");
        Ok(())
    }
}
