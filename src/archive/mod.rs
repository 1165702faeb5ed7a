//! The archive format of `pack` and `unpack`. `docs/archives.md` gives its layout.
//!
//! ```text
//! files -> transform: streams by kind -> codec: compressed segments -> block -> frames with checksums
//! ```
//!
//! Whatever a decoder here computes is frozen: archives that users hold must open in every later release. A better
//! transform or model gets a new number beside the old one. Encoders are free to choose differently.
//! For that reason only the planner, which no decoder calls, may use `formats`.

mod block;
mod codec;
mod frames;
mod index;
mod limits;
mod planner;
mod reader;
mod record;
mod streams;
#[cfg(test)]
mod tests;
mod transform;
mod wire;
mod writer;

pub use codec::CodecEffort;
pub use frames::{MAGIC, Version, is_archive};
pub use index::{Member, MemberKind, Time};
pub use reader::{ArchiveReader, ContentSink};
pub use record::{Expansion, Packaging};
pub use writer::{Writer, Written};

/// Decodes a frame's payload, which a checksum would otherwise shield: whether it is an index, and whether content.
#[cfg(any(test, fuzzing))]
pub fn decodes(payload: &[u8]) -> [bool; 2] {
    let Ok(block) = block::Block::decompress(payload) else { return [false; 2] };
    let (mut readers, mut decoder) = (block.streams.since(Default::default()), transform::TransformDecoder::default());
    let mut is_content = true;
    while is_content && !readers[streams::Stream::Layout].is_empty() {
        is_content = reader::next_record(&mut readers, &mut decoder).is_ok();
    }
    [index::read(block.streams.since(Default::default())).is_ok(), is_content]
}
