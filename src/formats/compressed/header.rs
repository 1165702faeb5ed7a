//! The compressed bundle's header.

use anyhow::{Context, Result, bail};

pub const MAGIC: &[u8; 4] = b"CCOB";

/// The first bytes of the content's MD5.
pub type HeaderHash = [u8; 8];

/// ROCm 6.2 and 6.3 read only format 2, which every later reader takes too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    V1 = 1,
    V2 = 2,
    V3 = 3,
}

impl Format {
    pub fn header_size(self) -> usize {
        match self {
            Self::V1 => 20,
            Self::V2 => 24,
            Self::V3 => 32,
        }
    }

    /// The oldest format that can hold this size.
    pub fn fitting(size: u64) -> Self {
        if size > u32::MAX.into() { Self::V3 } else { Self::V2 }
    }

    fn size_width(self) -> usize {
        if self == Self::V3 { 8 } else { 4 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Zlib = 0,
    Zstd = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub format: Format,
    pub method: Method,
    pub total_size: u64,
    pub raw_size: u64,
    pub hash: HeaderHash,
}

impl Header {
    /// Format 1 records no total size; it is left at zero.
    pub(super) fn parse(data: &[u8]) -> Result<Self> {
        let mut rest = data.strip_prefix(MAGIC).context("not a compressed bundle")?;
        let mut integer = |width: usize| {
            let bytes = rest.split_off(..width).context("Compressed bundle header size too small")?;
            anyhow::Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
        };
        let format = match integer(2)? {
            1 => Format::V1,
            2 => Format::V2,
            3 => Format::V3,
            other => bail!("Unknown compressed bundle version {other}"),
        };
        let method = integer(2)?;
        let total_size = if format == Format::V1 { 0 } else { integer(format.size_width())? };
        let raw_size = integer(format.size_width())?;
        let hash = integer(8)?.to_le_bytes();
        let method = match method {
            0 => Method::Zlib,
            1 => Method::Zstd,
            _ => bail!("Unknown compressing method"),
        };
        Ok(Self { format, method, total_size, raw_size, hash })
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend((self.format as u16).to_le_bytes());
        bytes.extend((self.method as u16).to_le_bytes());
        for size in [self.total_size, self.raw_size] {
            bytes.extend(&size.to_le_bytes()[..self.format.size_width()]);
        }
        bytes.extend(self.hash);
        bytes
    }
}

pub(super) fn truncated(digest: [u8; 16]) -> HeaderHash {
    std::array::from_fn(|index| digest[index])
}
