//! The library's one error type.

use std::io;
use std::path::PathBuf;

use crate::base::memory;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system could not open or map a file.
    #[error("cannot open '{}'", path.display())]
    Open {
        /// The path that was given.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The bytes are of a kind that holds device code, and are truncated, inconsistent or past a limit. The text says
    /// where and how.
    #[error("{0}")]
    Damaged(String),
    /// There was no memory to decompress or compress in.
    #[error("out of memory")]
    OutOfMemory,
    /// This text is not an entry ID.
    #[error("'{}' is not an entry ID such as hipv4-amdgcn-amd-amdhsa--gfx90a", .0.escape_debug())]
    InvalidId(String),
    /// A runtime could not tell which of these two entries to load.
    #[error("the entries {0} and {1} conflict")]
    Conflict(String, String),
    /// The writer that was given a bundle failed.
    #[error("cannot write the bundle")]
    Write(#[source] io::Error),
}

impl Error {
    pub(super) fn of_reading(error: anyhow::Error) -> Self {
        if memory::is_exhausted(&error) { Self::OutOfMemory } else { Self::Damaged(format!("{error:#}")) }
    }

    pub(super) fn of_writing(error: anyhow::Error) -> Self {
        if memory::is_exhausted(&error) {
            return Self::OutOfMemory;
        }
        Self::Write(error.downcast().unwrap_or_else(io::Error::other))
    }
}
