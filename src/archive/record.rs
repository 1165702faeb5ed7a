//! What the layout stream says comes next in the files' content.

use anyhow::{Result, bail};

use super::wire::{Put, StreamReader};

/// A count of bytes from the plain stream.
pub const PLAIN: u8 = 0;
/// A count of bytes from the stream of compressed bundles.
pub const BUNDLE: u8 = 1;
pub const PIECE: u8 = 2;
pub const EXPANSION: u8 = 3;
/// A whole file, by the number of an earlier member with the same content.
pub const COPY: u8 = 4;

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
    pub(super) fn write(self, layout: &mut Vec<u8>) {
        layout.push(self.format as u8);
        layout.put_number(self.stored_size);
        layout.put_number(self.content_size);
    }

    pub(super) fn read(layout: &mut StreamReader) -> Result<Self> {
        let format = match layout.byte()? {
            2 => BundleFormat::V2,
            3 => BundleFormat::V3,
            _ => bail!("unknown format of a compressed bundle"),
        };
        Ok(Self { format, stored_size: layout.number()?, content_size: layout.number()? })
    }
}
