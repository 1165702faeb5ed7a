//! Gathering what is known about the runtimes that will load a file.

use std::path::PathBuf;

use anyhow::Result;

use crate::formats::host::{self, Kind, Piece};
use crate::formats::runtime::{Release, Runtime, Storage, Verdict};
use crate::io::{AtPath, Input};
use crate::settings::Settings;

/// What is known about the runtimes beyond what a file says itself.
#[derive(Clone, Debug, Default)]
pub struct Runtimes {
    /// The oldest releases that must load the file, according to the user.
    pub rocm: Option<Release>,
    pub oneapi: Option<Release>,
    /// The `libamdhip64` and `libsycl` files that it is being linked against. Only their names as libraries count,
    /// since those are all that the output is sure to need.
    pub linked: Vec<PathBuf>,
}

/// The runtimes of one file.
pub struct Loaders {
    pub hip: Runtime,
    sycl: Runtime,
}

impl Runtimes {
    pub fn from_settings(settings: &Settings) -> Self {
        Self { rocm: settings.rocm, oneapi: settings.oneapi, linked: Vec::new() }
    }

    pub(super) fn of_file(&self, file: &[u8]) -> Result<Loaders> {
        let mut needs = host::dependencies(file)?;
        for path in &self.linked {
            needs.libraries.extend(host::dependencies(&Input::open(path)?).at(path)?.libraries);
        }
        Ok(Loaders { hip: Runtime::hip(&needs, self.rocm), sycl: Runtime::sycl(&needs, self.oneapi) })
    }
}

impl Loaders {
    /// The verdict on a piece as it is.
    pub fn judge(&self, piece: &Piece) -> Verdict {
        self.of(piece).judge(storage_of(piece), &Vec::from_iter(piece.entries.iter().map(|row| row.id.as_str())))
    }

    pub fn of(&self, piece: &Piece) -> &Runtime {
        if matches!(piece.kind, Kind::SyclImage { .. }) { &self.sycl } else { &self.hip }
    }
}

pub fn storage_of(piece: &Piece) -> Storage {
    match piece.kind {
        Kind::Bundle(None) => Storage::PlainBundle,
        Kind::Bundle(Some(container)) => Storage::CompressedBundle(container.header.format),
        Kind::SyclImage { compressed: true } => Storage::CompressedImage,
        _ => Storage::Bare,
    }
}
