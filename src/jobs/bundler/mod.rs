//! What `clang-offload-bundler` does. Messages are LLVM's where it diagnoses the same error.

mod archive;
mod bundle;
mod unbundle;

use std::path::{Path, PathBuf};

use anyhow::anyhow;

pub use self::archive::unbundle_archive;
pub use self::bundle::{Bundling, bundle};
pub use self::unbundle::{Unbundling, list, unbundle};
use crate::formats::compressed::{self, Header};
use crate::formats::entry_id::EntryId;
use crate::io::{self, quoted};

/// An entry, and the file that it comes from or goes to.
pub struct EntryFile {
    pub id: EntryId,
    pub file: PathBuf,
}

#[derive(Default)]
pub struct BundlerReport {
    pub input_bytes: u64,
    pub output_bytes: u64,
    /// The header of the compressed bundle that was written or read.
    pub container: Option<Header>,
    /// With `skip_objcopy`: the arguments with which LLVM would have run llvm-objcopy.
    pub skipped_objcopy: Option<Vec<String>>,
}

/// Phrases an error in `data` as LLVM does, and adds the name that LLVM leaves out.
fn damaged(error: anyhow::Error, data: &[u8], role: &str, name: &str) -> anyhow::Error {
    if io::names_a_file(&error) {
        error
    } else if data.starts_with(compressed::MAGIC) {
        anyhow!("Failed to decompress {role}: {error:#} (in {name})")
    } else {
        anyhow!("{error:#} (in {name})")
    }
}

fn damaged_input(error: anyhow::Error, data: &[u8], path: &Path) -> anyhow::Error {
    damaged(error, data, "input", &quoted(path))
}
