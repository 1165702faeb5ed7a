//! Reading a compressed bundle: whole, or in chunks so that memory does not grow with its content.

use std::io::{self, Read};

use anyhow::{Context, Result, anyhow, ensure};
use fast_md5::Md5;
use flate2::bufread::ZlibDecoder;
use zstd::zstd_safe::{decompress_bound, find_frame_compressed_size, get_error_name};

use super::decoder::Decoder;
use super::frame::{FRAME_MAGIC, HAS_CHECKSUM};
use super::header::{Format, Header, Method, header_hash};
use super::windowless;
use crate::base::{memory, threads};

/// A chunk is small enough to stay in cache between the thread that decompresses it and the one that hashes it.
const CHUNK_SIZE: u64 = 1 << 20;

const UNREADABLE: &str = "Could not decompress embedded file contents";

/// How much of the content's integrity to check.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// zstd's checksums are checked, or the much slower MD5 where a frame has none.
    Damage,
    /// The MD5 is checked in any case.
    Hash,
}

#[derive(Clone, Copy)]
pub struct CompressedBundle<'a> {
    pub header: Header,
    body: &'a [u8],
}

impl<'a> CompressedBundle<'a> {
    /// The compressed bundle at the start of `data`. What follows its recorded size is not looked at.
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let mut header = Header::parse(data)?;
        let start = header.format.header_size();
        if header.format == Format::V1 {
            header.total_size = (start + unrecorded_size(header.method, &data[start..])?) as u64;
        }
        let total = header.total_size;
        let body = usize::try_from(total).ok().and_then(|end| data.get(start..end)).with_context(|| {
            format!(
                "{UNREADABLE}: Src size is incorrect (the header claims {total} bytes, and {} are there)",
                data.len()
            )
        })?;
        Ok(Self { header, body })
    }

    /// The same compressed data under a header of format 2, if its sizes fit in one.
    pub fn in_format_2(&self) -> Option<Vec<u8>> {
        let total_size = (Format::V2.header_size() + self.body.len()) as u64;
        let header = Header { format: Format::V2, total_size, ..self.header };
        let fits = Format::fitting(total_size.max(header.raw_size)) == Format::V2;
        fits.then(|| [&header.to_bytes(), self.body].concat())
    }

    /// The content, decompressed only as far as it is read. Nothing is checked.
    pub fn reader(&self) -> Result<impl Read + Send + 'a> {
        Ok(match self.header.method {
            Method::Zlib => Decompressor::Zlib(ZlibDecoder::new(self.body)),
            Method::Zstd => Decompressor::Zstd { decoder: Decoder::new()?, rest: self.body, in_frame: false },
        })
    }

    /// Hands `consume` each piece of the content with its offset. Only success means that they were sound.
    pub fn stream(&self, check: Check, mut consume: impl FnMut(u64, &[u8]) -> Result<()> + Send) -> Result<()> {
        let raw_size = self.header.raw_size;
        let mut md5 = self.md5_for(check);
        let mut reader = self.reader()?;
        let capacity = raw_size.saturating_add(1).min(CHUNK_SIZE) as usize;
        let mut decompress = |chunk: &mut Vec<u8>| {
            chunk.resize(capacity, 0);
            fill(&mut reader, chunk).map(|filled| chunk.truncate(filled))
        };
        let (mut current, mut next) = (Vec::new(), Vec::new());
        let mut offset = 0;
        threads::parallel_up_to(if raw_size > CHUNK_SIZE { 2 } else { 1 }, || {
            decompress(&mut current)?;
            while !current.is_empty() {
                ensure!(offset + current.len() as u64 <= raw_size, "{UNREADABLE}: Destination buffer is too small");
                let mut use_current = || consume(offset, &current);
                // MD5 is slower than everything else together, so it gets a thread to itself.
                let (decompressed, used) = match &mut md5 {
                    Some(md5) => threads::join(|| md5.update(&current), || (decompress(&mut next), use_current())).1,
                    None => threads::join(|| decompress(&mut next), use_current),
                };
                decompressed?;
                used?;
                offset += current.len() as u64;
                std::mem::swap(&mut current, &mut next);
            }
            Ok(())
        })?;
        self.ensure_as_recorded(offset, md5)
    }

    /// The whole content, checked.
    pub fn decompress(&self, check: Check) -> Result<Vec<u8>> {
        let raw_size = self.header.raw_size;
        // The size is only a claim, unless the headers of zstd's frames bear it out.
        if self.header.method != Method::Zstd || !decompress_bound(self.body).is_ok_and(|bound| raw_size <= bound) {
            let mut content = Vec::new();
            self.stream(check, |_, chunk| {
                memory::refusable(|| content.try_reserve(chunk.len()))?;
                content.extend_from_slice(chunk);
                Ok(())
            })?;
            return Ok(content);
        }
        let (mut content, mut md5) = (memory::try_zeroed(raw_size as usize)?, self.md5_for(check));
        memory::prefer_huge_pages(content.as_ptr(), content.len());
        let size = threads::parallel_up_to(if raw_size > CHUNK_SIZE && md5.is_some() { 2 } else { 1 }, || {
            windowless::decompress_into(self.body, &mut content, |part| md5.iter_mut().for_each(|md5| md5.update(part)))
        });
        self.ensure_as_recorded(size.context(UNREADABLE)? as u64, md5).map(|()| content)
    }

    /// Whether a compressed bundle that we wrote holds exactly `content`. This is much cheaper than decompressing it.
    pub fn holds(&self, content: &[u8]) -> Result<bool> {
        let is_one_frame = self.header.method == Method::Zstd && frames(self.body).count() == 1;
        let has_same_size = self.header.raw_size == content.len() as u64;
        Ok(is_one_frame && has_same_size && windowless::holds(self.body, content).context(UNREADABLE)?)
    }

    fn md5_for(&self, check: Check) -> Option<Md5> {
        (check == Check::Hash || !self.has_checksums()).then(Md5::new)
    }

    fn ensure_as_recorded(&self, size: u64, md5: Option<Md5>) -> Result<()> {
        let Header { raw_size, hash, .. } = self.header;
        ensure!(size == raw_size, "the content has {size} bytes, but the header claims {raw_size}");
        let has_same_hash = md5.is_none_or(|md5| header_hash(md5) == hash);
        ensure!(has_same_hash, "the content does not have the hash in the header: the bundle is damaged");
        Ok(())
    }

    fn has_checksums(&self) -> bool {
        let is_checked =
            |frame: &[u8]| is_skippable(frame) || frame.get(4).is_some_and(|flags| flags & HAS_CHECKSUM != 0);
        self.header.method == Method::Zstd && frames(self.body).all(|frame| frame.is_ok_and(is_checked))
    }
}

fn is_skippable(frame: &[u8]) -> bool {
    matches!(frame, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// The zstd frames at the start of `data`, found from their block headers.
fn frames(mut data: &[u8]) -> impl Iterator<Item = Result<&[u8]>> {
    std::iter::from_fn(move || {
        (data.starts_with(&FRAME_MAGIC) || is_skippable(data)).then(|| {
            let rest = std::mem::take(&mut data);
            let size =
                find_frame_compressed_size(rest).map_err(|code| anyhow!("{UNREADABLE}: {}", get_error_name(code)))?;
            data = &rest[size..];
            Ok(&rest[..size])
        })
    })
}

/// Format 1 has no total size, so its end is where its compressed stream ends.
fn unrecorded_size(method: Method, data: &[u8]) -> Result<usize> {
    match method {
        Method::Zstd => frames(data).map(|frame| frame.map(<[u8]>::len)).sum(),
        Method::Zlib => {
            let mut decoder = ZlibDecoder::new(data);
            io::copy(&mut decoder, &mut io::sink()).context(UNREADABLE)?;
            Ok(decoder.total_in() as usize)
        }
    }
}

enum Decompressor<'a> {
    Zlib(ZlibDecoder<&'a [u8]>),
    Zstd { decoder: Decoder, rest: &'a [u8], in_frame: bool },
}

impl Decompressor<'_> {
    fn decompress(&mut self, buffer: &mut [u8]) -> Result<usize> {
        match self {
            Self::Zlib(decoder) => Ok(decoder.read(buffer)?),
            Self::Zstd { decoder, rest, in_frame } => {
                while !buffer.is_empty() && (*in_frame || !rest.is_empty()) {
                    let (written, frame_ended) = decoder.decode(rest, buffer)?;
                    *in_frame = !frame_ended;
                    if written > 0 {
                        return Ok(written);
                    }
                    ensure!(frame_ended || !rest.is_empty(), "Src size is incorrect");
                }
                Ok(0)
            }
        }
    }
}

impl Read for Decompressor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decompress(buffer).map_err(|error| match memory::is_exhausted(&error) {
            true => io::ErrorKind::OutOfMemory.into(),
            false => io::Error::other(format!("{UNREADABLE}: {error}")),
        })
    }
}

fn fill(reader: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while let count @ 1.. = reader.read(&mut buffer[filled..])? {
        filled += count;
    }
    Ok(filled)
}
