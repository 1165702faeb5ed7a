//! Reads an archive from front to back, one block in memory at a time.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::Xxh3Default;

use super::block::Block;
use super::frames::FrameReader;
use super::streams::{Sources, Stream};
use super::transform::Decoder;
use super::{Entry, Expansion, index, record};

const DAMAGED: &str = "the archive is damaged";

/// Takes the content of all files, one after the other. It is sound only once [`Reader::restore`] has succeeded.
pub trait Sink {
    fn write(&mut self, content: &[u8]) -> Result<()>;
    /// The next file is as the one of entry `original`.
    fn copy(&mut self, original: usize) -> Result<()>;
    fn begin_expansion(&mut self, expansion: Expansion) -> Result<()>;
}

pub struct Reader<R> {
    frames: FrameReader<R>,
}

pub(super) enum Record<'a> {
    Content(&'a [u8]),
    Copy { original: usize },
    Expansion(Expansion),
}

impl<R: Read> Reader<R> {
    /// Reads as far as the list of files, which starts with the root.
    pub fn new(source: R) -> Result<(Self, Vec<Entry>)> {
        let mut frames = FrameReader::new(source)?;
        let payload = frames.next()?.context("it has no list of files").context(DAMAGED)?;
        let block = Block::decompress(&payload).context(DAMAGED)?;
        let entries = index::read(block.streams.since(Default::default())).context(DAMAGED)?;
        Ok((Self { frames }, entries))
    }

    /// Checks the rest of the archive against its checksums, without decompressing it.
    pub fn skip_content(mut self) -> Result<()> {
        while self.frames.next()?.is_some() {}
        Ok(())
    }

    pub fn restore(mut self, sink: &mut impl Sink) -> Result<()> {
        while let Some(payload) = self.frames.next()? {
            let block = Block::decompress(&payload).context(DAMAGED)?;
            drop(payload);
            let mut sources = block.streams.since(Default::default());
            let (mut decoder, mut hash) = (Decoder::default(), Xxh3Default::new());
            while !sources[Stream::Layout].is_empty() {
                match next_record(&mut sources, &mut decoder).context(DAMAGED)? {
                    Record::Content(content) => {
                        hash.update(content);
                        sink.write(content)?;
                    }
                    Record::Copy { original } => sink.copy(original)?,
                    Record::Expansion(expansion) => sink.begin_expansion(expansion)?,
                }
            }
            let is_sound = sources.are_used_up() && hash.digest() == block.content_hash;
            ensure!(is_sound, "{DAMAGED}: the restored content does not have its checksum");
        }
        Ok(())
    }
}

pub(super) fn next_record<'a, 's: 'a>(sources: &mut Sources<'s>, decoder: &'a mut Decoder) -> Result<Record<'a>> {
    let stream = match sources[Stream::Layout].byte()? {
        record::PLAIN => Stream::Plain,
        record::BUNDLE => Stream::Bundles,
        record::PIECE => return decoder.decode(sources).map(Record::Content),
        record::EXPANSION => return Expansion::read(&mut sources[Stream::Layout]).map(Record::Expansion),
        record::COPY => return Ok(Record::Copy { original: sources[Stream::Layout].number()?.try_into()? }),
        other => bail!("unknown record {other}"),
    };
    let count = sources[Stream::Layout].number()?.try_into()?;
    sources[stream].bytes(count).map(Record::Content)
}
