//! The outermost layer: a header, then frames whose checksums are chained, so that none can be lost or moved.
//!
//! ```text
//! magic, u32 version, then for each frame: u32 length, payload, u64 checksum. An empty frame ends the archive.
//! ```

use std::io::{Read, Write};

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::limits::LARGEST_BLOCK;

/// As in PNG's, the first and last bytes catch a transfer that treated the file as text.
pub const MAGIC: &[u8; 12] = b"\x89fatlink\r\n\x1a\n";
const VERSION: u32 = 1;
/// No segment is stored larger than it is, which leaves only their headers to allow for.
const LARGEST_FRAME: usize = LARGEST_BLOCK + (1 << 20);

const TRUNCATED: &str = "the archive is truncated";

pub fn is_archive(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

pub struct FrameWriter<W> {
    sink: W,
    checksum: u64,
    written: u64,
}

impl<W: Write> FrameWriter<W> {
    pub fn new(mut sink: W) -> Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        sink.write_all(&header)?;
        Ok(Self { sink, checksum: VERSION.into(), written: header.len() as u64 })
    }

    pub fn write(&mut self, payload: &[u8]) -> Result<()> {
        ensure!(payload.len() <= LARGEST_FRAME, "a block outgrew the format's limit");
        self.checksum = xxh3_64_with_seed(payload, self.checksum);
        for bytes in [&(payload.len() as u32).to_le_bytes(), payload, &self.checksum.to_le_bytes()] {
            self.sink.write_all(bytes)?;
            self.written += bytes.len() as u64;
        }
        Ok(())
    }

    /// Returns the archive's size.
    pub fn finish(mut self) -> Result<u64> {
        self.write(&[])?;
        Ok(self.written)
    }
}

pub struct FrameReader<R> {
    source: R,
    checksum: u64,
}

impl<R: Read> FrameReader<R> {
    pub fn new(source: R) -> Result<Self> {
        let mut reader = Self { source, checksum: VERSION.into() };
        let magic = reader.up_to(MAGIC.len())?;
        ensure!(!magic.is_empty(), "not a fatlink archive: it is empty");
        ensure!(MAGIC.starts_with(&magic), "not a fatlink archive");
        let version = u32::from_le_bytes(reader.array()?);
        ensure!(
            version == VERSION,
            "the archive has format version {version} and this fatlink reads {VERSION}: \
             it needs a newer fatlink, or is damaged"
        );
        Ok(reader)
    }

    /// Returns the next payload once it is checked, or `None` at the archive's end.
    pub fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let length = u32::from_le_bytes(self.array()?) as usize;
        ensure!(
            length <= LARGEST_FRAME,
            "the archive is damaged: a block claims {length} bytes, which is past the limit"
        );
        let payload = self.up_to(length)?;
        let checksum = u64::from_le_bytes(self.array()?);
        self.checksum = xxh3_64_with_seed(&payload, self.checksum);
        ensure!(checksum == self.checksum, "the archive is damaged: a checksum does not match");
        if length == 0 {
            ensure!(self.up_to(1)?.is_empty(), "the archive is damaged: more bytes follow its end");
        }
        Ok((length > 0).then_some(payload))
    }

    /// Takes memory only as the bytes arrive.
    fn up_to(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (&mut self.source).take(count as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.up_to(N)?.try_into().map_err(|_| anyhow::anyhow!(TRUNCATED))
    }
}
