//! A private directory that does not outlive the run, even one that ends early.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::cleanup::Cleanup;
use super::error::AtPath;
use super::replace::hidden_names;
use crate::sys::files;

pub struct ScratchDir {
    path: PathBuf,
    removal: Cleanup,
}

impl ScratchDir {
    /// Makes one in the system's temporary directory.
    pub fn new() -> Result<Self> {
        Self::new_in(&std::env::temp_dir())
    }

    /// Makes one below `parent`, so that what is made in it can be renamed into place.
    pub fn new_in(parent: &Path) -> Result<Self> {
        let made = Cleanup::after(|| {
            let made = hidden_names().disable_cleanup(true).make_in(parent, files::create_private_directory)?;
            let path = made.path().to_owned();
            // Other threads may still be adding files, which makes a removal fail.
            Ok((path.clone(), move || _ = (0..100).find(|_| fs::remove_dir_all(&path).is_ok())))
        });
        made.map(|(path, removal)| Self { path, removal }).at(parent)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Leaves the directory where it is for good, because it holds something that would otherwise be lost.
    pub fn keep(&self) {
        self.removal.cancel();
    }
}
