//! The archive format of `pack` and `unpack`. `docs/archives.md` gives its layout.
//!
//! ```text
//! files -> transform: streams by kind -> codec: compressed segments -> block -> frames with checksums
//! ```
//!
//! The files' bytes follow each other, and are cut into *pieces*, such as one code object. The *parts* of a piece, such
//! as its sections, are transformed into *streams*. A *block* holds the streams of many pieces, each stream cut into
//! *segments* that are compressed on their own. A *frame* is a block with a length and a checksum.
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
pub use frames::{ArchiveVersion, MAGIC, is_archive};
pub use index::{Member, MemberKind, Timestamp};
pub use reader::{ArchiveReader, ContentSink};
pub use record::{Expansion, Packaging};
pub use writer::{ArchiveWriter, WrittenArchive};

/// Decodes a frame's payload without the checksum that would otherwise shield the decoders from bad input.
/// Returns whether it is a valid index, and whether it is valid content.
#[cfg(any(test, fuzzing))]
pub fn decodes(payload: &[u8]) -> [bool; 2] {
    let Ok(block) = block::ArchiveBlock::decompress(payload) else { return [false; 2] };
    let (mut readers, mut decoder) = (block.streams.readers(), transform::TransformDecoder::default());
    let mut is_content = true;
    while is_content && !readers[streams::Stream::Layout].is_empty() {
        is_content = reader::next_record(&mut readers, &mut decoder).is_ok();
    }
    [index::read(block.streams.readers()).is_ok(), is_content]
}
