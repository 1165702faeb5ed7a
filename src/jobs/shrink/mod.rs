//! Looking inside files that are already built, and rewriting their device code.

mod compress;
pub mod extract;
pub mod list;
mod mirror;
mod prune;
mod publish;
mod rewrite;
mod runtime;
mod schedule;
mod sources;
mod step;
mod tensile;
mod tree;
pub mod verify;

use std::path::Path;

use anyhow::Result;

pub use compress::Compression;
pub use rewrite::{Change, Outcome};
pub use runtime::Runtimes;
pub use sources::{Source, Sources};
pub use tree::{Report, Request, rewrite_all};

use rewrite::Destination;

/// Told how many more bytes of the input files are done.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

/// Compresses the device code of a file that was just built, in place and under every rule of `fatlink compress`.
pub fn compress_file(path: &Path, compression: &Compression) -> Result<Outcome> {
    rewrite::rewrite(
        &Source::file(path)?,
        &Change::Compress(compression),
        Destination::InPlace { sync: false },
        &|_| (),
    )
}

/// As [`compress_file`], to another file, which is written only if the outcome is [`Outcome::Rewritten`].
pub fn compress_to(input: &Path, output: &Path, compression: &Compression) -> Result<Outcome> {
    rewrite::rewrite(&Source::file(input)?, &Change::Compress(compression), Destination::Copy(output), &|_| ())
}
