//! One stretch of a file that holds device code.

use std::borrow::Cow;
use std::io::{self, BufReader, Write};
use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};

use crate::formats::bundle::binary::Row;
use crate::formats::bundle::{Bundle, Entry};
use crate::formats::compressed::{Check, Container, zstd_error};
use crate::io::memory;
use crate::io::{STEP, Source, release};

/// The runtime inflates an image whole, and the largest real ones are a few hundred megabytes.
const LARGEST_SYCL_IMAGE: u64 = 4 << 30;

#[derive(Clone, Copy)]
pub enum Kind<'a> {
    /// A binary offload bundle, with its container if it is compressed.
    Bundle(Option<Container<'a>>),
    /// A bundle of assembly or preprocessed source, which only a compiler reads.
    TextBundle(Option<Container<'a>>),
    /// A file or archive member that is one AMDGPU ELF file.
    CodeObject,
    /// An image that a program registers with the SYCL runtime. A compressed one is a bare zstd frame.
    SyclImage { compressed: bool },
    /// One container of the new offload driver.
    OffloadBinary,
    /// A section that is one entry of a bundle, as `-fgpu-rdc` makes.
    SectionEntry,
    /// What a program registers as a bundle, and is none that we know.
    Unknown,
}

pub struct Piece<'a> {
    pub kind: Kind<'a>,
    /// Where `stored` is in the file.
    pub range: Range<usize>,
    pub stored: &'a [u8],
    /// The archive member that holds it.
    pub member: Option<&'a [u8]>,
    /// The size of the content, which is `stored` after decompression.
    pub raw_size: u64,
    /// With their places in the content.
    pub entries: Vec<Row>,
    /// Why it cannot be replaced, if it cannot.
    pub pinned: Option<String>,
}

impl<'a> Piece<'a> {
    /// A piece whose content is its one entry.
    pub(super) fn single(kind: Kind<'a>, offset: usize, stored: &'a [u8], id: String) -> Self {
        let size = stored.len() as u64;
        Self::new(kind, offset, stored, vec![Row { id, offset: 0, size }])
    }

    pub(super) fn new(kind: Kind<'a>, offset: usize, stored: &'a [u8], entries: Vec<Row>) -> Self {
        let range = offset..offset + stored.len();
        Self { kind, range, stored, member: None, raw_size: stored.len() as u64, entries, pinned: None }
    }

    pub(super) fn bundle(offset: usize, bundle: Bundle<'a>) -> Self {
        let plain = Self::new(Kind::Bundle(bundle.container), offset, bundle.stored, bundle.table.rows);
        Self { raw_size: bundle.container.map_or(plain.raw_size, |container| container.header.raw_size), ..plain }
    }

    pub(super) fn sycl_image(offset: usize, stored: &'a [u8], id: &str, compressed: bool) -> Result<Self> {
        let mut piece = Self::single(Kind::SyclImage { compressed }, offset, stored, id.to_owned());
        if compressed {
            let size = zstd::zstd_safe::get_frame_content_size(stored).ok().flatten();
            piece.raw_size = size.context("a compressed SYCL image does not state its size")?;
            ensure!(piece.raw_size <= LARGEST_SYCL_IMAGE, "a SYCL image claims over {LARGEST_SYCL_IMAGE} bytes");
            piece.entries[0].size = piece.raw_size;
        }
        Ok(piece)
    }

    pub fn container(&self) -> Option<Container<'a>> {
        match self.kind {
            Kind::Bundle(container) | Kind::TextBundle(container) => container,
            _ => None,
        }
    }

    pub fn is_compressed(&self) -> bool {
        self.container().is_some() || matches!(self.kind, Kind::SyclImage { compressed: true })
    }

    pub fn content(&self, check: Check) -> Result<Cow<'a, [u8]>> {
        match self.kind {
            _ if let Some(container) = self.container() => container.decompress(check).map(Cow::Owned),
            Kind::SyclImage { compressed: true } => self.inflate_image().map(Cow::Owned),
            _ => Ok(Cow::Borrowed(self.stored)),
        }
    }

    /// The entries, given this piece's content.
    pub fn entries_in<'c>(&'c self, content: &'c [u8]) -> impl Iterator<Item = Entry<'c>> {
        self.entries
            .iter()
            .map(|row| Entry { id: &row.id, payload: &content[row.offset as usize..][..row.size as usize] })
    }

    /// Hands over the content a little at a time, which takes less memory than [`Piece::content`].
    pub fn stream(&self, check: Check, mut consume: impl FnMut(&[u8]) + Send) -> Result<()> {
        if let Some(container) = self.container() {
            container.stream(check, |_, chunk| {
                consume(chunk);
                Ok(())
            })?;
            release(self.stored);
            return Ok(());
        }
        for chunk in self.content(check)?.chunks(STEP) {
            consume(chunk);
            release(chunk);
        }
        Ok(())
    }

    fn inflate_image(&self) -> Result<Vec<u8>> {
        let mut image = Vec::new();
        memory::refusable(|| image.try_reserve_exact(self.raw_size as usize))?;
        let damaged = |code| match zstd_error(code) {
            error if memory::is_exhausted(&error) => error,
            error => anyhow!("a compressed SYCL image is damaged: {error}"),
        };
        zstd::zstd_safe::decompress(&mut image, self.stored).map_err(damaged)?;
        ensure!(image.len() as u64 == self.raw_size, "a compressed SYCL image does not have the size it states");
        Ok(image)
    }
}

/// The content, inflated as it is written. Only [`Piece::stream`] and [`Piece::content`] check it.
impl Source for Piece<'_> {
    fn size(&self) -> u64 {
        self.raw_size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.content(Check::Damage)?.read_at(offset, buffer)
    }

    fn write_to(&self, sink: &mut dyn Write) -> Result<()> {
        match self.kind {
            _ if let Some(container) = self.container() => {
                io::copy(&mut BufReader::with_capacity(STEP, container.reader()?), sink)?;
                Ok(())
            }
            _ => self.content(Check::Damage)?.write_to(sink),
        }
    }
}
