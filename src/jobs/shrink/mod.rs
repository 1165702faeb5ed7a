//! Looking inside files that are already built, and rewriting their device code.

mod compress;
mod examine;
pub mod extract;
mod keep;
pub mod list;
mod prune;
mod rewrite;
mod runtime;
mod step;
mod tensile;
mod tree;
pub mod verify;

use std::path::Path;

use anyhow::Result;

pub use crate::tree::{Progress, Tree, TreeFile};
pub use compress::Compression;
pub use examine::blind_spot;
pub use rewrite::{Change, Outcome};
pub use runtime::Runtimes;
pub use tree::{Report, Reports, Request, rewrite_all};

use examine::with_code;
use rewrite::Destination;

/// Compresses the device code of a file that was just built, in place and under every rule of `fatlink compress`.
pub fn compress_file(path: &Path, compression: &Compression) -> Result<Outcome> {
    rewrite::rewrite(
        &TreeFile::at(path)?,
        &Change::Compress(compression),
        Destination::InPlace { sync: false },
        &|_| (),
    )
    .map(|done| done.outcome)
}

/// As [`compress_file`], to another file, which is written only if the outcome is [`Outcome::Rewritten`].
pub fn compress_to(input: &Path, output: &Path, compression: &Compression) -> Result<Outcome> {
    rewrite::rewrite(&TreeFile::at(input)?, &Change::Compress(compression), Destination::Copy(output), &|_| ())
        .map(|done| done.outcome)
}
