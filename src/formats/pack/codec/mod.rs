//! The ways in which a segment of a stream is compressed, and the choice among them.

mod deltas;
mod instruction;
mod lzma;
mod model;

use anyhow::{Context, Result, ensure};

pub use instruction::Family;

use super::streams::Stream;

const LARGEST_SEGMENT: usize = 96 << 20;
/// The models keep several times their input in memory.
const LARGEST_MODELLED: usize = 40 << 20;
/// The model of bytes is too slow for more.
const MOST_MODELLED_BYTES: usize = 12 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    Default,
    Smallest,
}

/// The order is the format's numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Stored,
    Zstd,
    Lzma,
    /// [`deltas`], then LZMA2.
    DeltaLzma,
    ByteModel,
    CodeModel,
}
use Codec::*;

impl Codec {
    pub const ALL: [Codec; 6] = [Stored, Zstd, Lzma, DeltaLzma, ByteModel, CodeModel];

    pub fn largest_segment(self) -> usize {
        if matches!(self, ByteModel | CodeModel) { LARGEST_MODELLED } else { LARGEST_SEGMENT }
    }

    pub fn memory_to_decompress(self, size: usize) -> usize {
        if matches!(self, ByteModel | CodeModel) { model::memory(size) } else { size }
    }

    pub fn decompress(self, stream: Stream, compressed: &[u8], output: &mut [u8]) -> Result<()> {
        const NOT_MODELLED: &str = "a segment is not what its model wrote";
        let family = || stream.family().context("a stream that holds no code has a codec for code");
        match self {
            Stored => {
                ensure!(compressed.len() == output.len(), "a segment has the wrong size");
                output.copy_from_slice(compressed);
            }
            Zstd => {
                let size = zstd::bulk::decompress_to_buffer(compressed, output)?;
                ensure!(size == output.len(), "a segment has the wrong size");
            }
            Lzma => lzma::decompress(stream, compressed, output)?,
            DeltaLzma => {
                lzma::decompress(stream, compressed, output)?;
                deltas::undo(family()?, output);
            }
            ByteModel => model::decompress_bytes(compressed, output).context(NOT_MODELLED)?,
            CodeModel => model::decompress_code(family()?, compressed, output).context(NOT_MODELLED)?,
        }
        Ok(())
    }
}

/// Equal cuts of a stream, which keep words whole.
pub fn segments(stream: Stream, bytes: &[u8], effort: Effort) -> impl Iterator<Item = &[u8]> {
    let largest =
        if effort == Effort::Smallest && stream.family().is_some() { LARGEST_MODELLED } else { LARGEST_SEGMENT };
    let count = bytes.len().div_ceil(largest).max(1);
    bytes.chunks(bytes.len().div_ceil(count).max(1).next_multiple_of(4))
}

fn model_for(stream: Stream, size: usize, effort: Effort) -> Option<Codec> {
    let model = match stream {
        Stream::Bundles => None,
        _ if stream.family().is_some() => Some(CodeModel),
        _ => (size <= MOST_MODELLED_BYTES).then_some(ByteModel),
    };
    model.filter(|_| effort == Effort::Smallest)
}

pub fn memory_to_compress(stream: Stream, size: usize, effort: Effort) -> usize {
    size + if model_for(stream, size, effort).is_some() { model::memory(size) } else { lzma::memory_to_compress(size) }
}

/// The result is never larger than `bytes`.
pub fn compress(stream: Stream, bytes: &[u8], effort: Effort) -> Result<(Codec, Vec<u8>)> {
    let quick = quickly_compressed(bytes)?;
    let is_dense = quick.len() > bytes.len() - bytes.len() / 50 && bytes.len() > 1 << 20;
    let quick_size = quick.len();
    let quick = is_dense.then_some(quick);
    let (codec, compressed) = match (quick, model_for(stream, bytes.len(), effort), stream.family()) {
        // Trying harder on what is compressed already takes long and gains nothing.
        (Some(quick), ..) => (Zstd, quick),
        (_, Some(CodeModel), Some(family)) => (CodeModel, model::compress_code(family, bytes)),
        (_, Some(_), _) => (ByteModel, model::compress_bytes(bytes)),
        (_, None, family) => {
            match family.map(|family| helpful_deltas(family, bytes, quick_size)).transpose()?.flatten() {
                Some(deltas) => (DeltaLzma, lzma::compress(stream, &deltas)?),
                None => (Lzma, lzma::compress(stream, bytes)?),
            }
        }
    };
    Ok(if compressed.len() < bytes.len() { (codec, compressed) } else { (Stored, bytes.to_vec()) })
}

fn quickly_compressed(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    compressor.long_distance_matching(true)?;
    Ok(compressor.compress(bytes)?)
}

/// Deltas suit unrolled assembly, and harm much of what a compiler writes.
fn helpful_deltas(family: Family, code: &[u8], quick_size: usize) -> Result<Option<Vec<u8>>> {
    let mut changed = code.to_vec();
    deltas::apply(family, &mut changed);
    if quickly_compressed(&changed)?.len() >= quick_size {
        return Ok(None);
    }
    let mut restored = changed.clone();
    deltas::undo(family, &mut restored);
    Ok((restored == code).then_some(changed))
}
