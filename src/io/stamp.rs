//! Telling whether a file is still the one that was read.

use std::io;

use crate::sys::files::{FileId, Metadata, identity, modified};

pub(super) const CHANGED: &str = "the file changed while it was read";

/// Records which file it is, how long it is, and when it was last written.
#[derive(PartialEq)]
pub struct FileStamp(FileId, u64, (i64, u32));

impl FileStamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self(identity(metadata), metadata.len(), modified(metadata))
    }

    pub fn ensure_same(&self, now: &Metadata) -> io::Result<()> {
        if *self == Self::of(now) { Ok(()) } else { Err(io::Error::other(CHANGED)) }
    }
}
