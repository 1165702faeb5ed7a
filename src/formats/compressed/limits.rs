//! The limits on what a file may decompress to. A few megabytes of zstd can stand for more than any disk holds.

use anyhow::{Result, ensure};

const GIB: u64 = 1 << 30;
/// RCCL's bundle for nine GPUs, the largest in ROCm 7.2, has 1.1 GiB.
const MAX_BUNDLE_SIZE: u64 = 16 * GIB;
/// The code of one file may come to this much at any ratio, and beyond that to [`MAX_RATIO`] times its compressed size.
const MAX_SIZE_AT_ANY_RATIO: u64 = 8 * GIB;
const MAX_RATIO: u64 = 256;

/// The error for input past a limit. Unlike damage, no command passes over it to decompress something else.
#[derive(Debug, thiserror::Error)]
#[error("{subject} would decompress to more than the limit of {limit} bytes")]
pub struct TooLarge {
    subject: &'static str,
    limit: u64,
}

/// Fails with [`TooLarge`] if `size` is over `limit`.
pub fn ensure_at_most(subject: &'static str, size: u64, limit: u64) -> Result<()> {
    ensure!(size <= limit, TooLarge { subject, limit });
    Ok(())
}

/// The sizes of the compressed code that has been found in one file so far.
#[derive(Default)]
pub struct FileTotal {
    compressed: u64,
    decompressed: u64,
}

impl FileTotal {
    /// Adds one bundle, image or payload, and fails with [`TooLarge`] if the file is then past a limit.
    pub fn add(&mut self, compressed: u64, decompressed: u64) -> Result<()> {
        ensure_at_most("a bundle", decompressed, MAX_BUNDLE_SIZE)?;
        self.compressed = self.compressed.saturating_add(compressed);
        self.decompressed = self.decompressed.saturating_add(decompressed);
        let limit = MAX_SIZE_AT_ANY_RATIO.saturating_add(self.compressed.saturating_mul(MAX_RATIO));
        ensure_at_most("its device code", self.decompressed, limit)
    }
}
