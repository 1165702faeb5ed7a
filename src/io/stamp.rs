//! Telling whether a file is still the one that was read.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;

pub(super) const CHANGED: &str = "the file changed while it was read";

/// Equal for all names of one file.
pub fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// Which file, how long, and when it was last written.
#[derive(PartialEq)]
pub struct Stamp(u64, u64, i64, i64);

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec())
    }

    pub fn ensure_same(&self, now: &Metadata) -> io::Result<()> {
        if *self == Self::of(now) { Ok(()) } else { Err(io::Error::other(CHANGED)) }
    }
}
