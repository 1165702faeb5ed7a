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
mod planner;
mod reader;
mod streams;
#[cfg(test)]
mod tests;
mod transform;
mod wire;
mod writer;

pub use codec::Effort;
pub use frames::{MAGIC, is_archive};
pub use index::{Member, MemberKind, Time};
pub use reader::{Reader, Sink};
pub use writer::{Writer, Written};

use anyhow::{Result, bail};

use wire::{Put, StreamReader};

/// A few bytes can stand for a whole block, which takes minutes to decode. The fuzzer gets smaller limits.
const MIB: usize = if cfg!(fuzzing) { 1 << 10 } else { 1 << 20 };
/// The most bytes of a file that are transformed, and so held in memory, as one piece.
const LARGEST_PIECE: usize = 128 * MIB;
/// The most bytes that the streams of one block hold together.
const LARGEST_BLOCK: usize = 448 * MIB;

/// What the layout stream says comes next in the files' content.
mod record {
    /// A count of bytes from the plain stream.
    pub const PLAIN: u8 = 0;
    /// A count of bytes from the stream of compressed bundles.
    pub const BUNDLE: u8 = 1;
    pub const PIECE: u8 = 2;
    pub const EXPANSION: u8 = 3;
    /// A whole file, by the number of an earlier member with the same content.
    pub const COPY: u8 = 4;
}

/// The container formats in which an expanded bundle can be compressed again, by their numbers in an archive.
#[derive(Clone, Copy, Debug)]
pub enum BundleFormat {
    V2 = 2,
    V3 = 3,
}

/// Announces that the next bytes are the content of a compressed bundle, not the bundle itself.
#[derive(Clone, Copy, Debug)]
pub struct Expansion {
    pub format: BundleFormat,
    /// The room that the bundle took in its file.
    pub stored_size: u64,
    pub content_size: u64,
}

impl Expansion {
    fn write(self, layout: &mut Vec<u8>) {
        layout.push(self.format as u8);
        layout.put_number(self.stored_size);
        layout.put_number(self.content_size);
    }

    fn read(layout: &mut StreamReader) -> Result<Self> {
        let format = match layout.byte()? {
            2 => BundleFormat::V2,
            3 => BundleFormat::V3,
            _ => bail!("unknown format of a compressed bundle"),
        };
        Ok(Self { format, stored_size: layout.number()?, content_size: layout.number()? })
    }
}

/// Decodes a frame's payload, which a checksum would otherwise shield: whether it is an index, and whether content.
#[cfg(any(test, fuzzing))]
pub fn decodes(payload: &[u8]) -> [bool; 2] {
    let Ok(block) = block::Block::decompress(payload) else { return [false; 2] };
    let (mut readers, mut decoder) = (block.streams.since(Default::default()), transform::Decoder::default());
    let mut is_content = true;
    while is_content && !readers[streams::Stream::Layout].is_empty() {
        is_content = reader::next_record(&mut readers, &mut decoder).is_ok();
    }
    [index::read(block.streams.since(Default::default())).is_ok(), is_content]
}
