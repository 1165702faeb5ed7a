//! A private directory that does not outlive the run, even an interrupted one.

use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

use super::AtPath;
use super::signals::{OnInterrupt, on_interrupt, uninterrupted};

pub struct ScratchDir {
    dir: TempDir,
    _cleanup: OnInterrupt,
}

impl ScratchDir {
    /// In the system's temporary directory.
    pub fn new() -> Result<Self> {
        Self::new_in(&std::env::temp_dir())
    }

    /// Below `parent`, so that what is made here can be renamed into place.
    pub fn new_in(parent: &Path) -> Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        let private = std::fs::Permissions::from_mode(0o700);
        uninterrupted(|| {
            let dir = tempfile::Builder::new().prefix(".fatlink-").permissions(private).tempdir_in(parent)?;
            let path = dir.path().to_owned();
            // Other threads may still be adding files, which makes a removal fail.
            let remove = move |_| _ = (0..100).find(|_| std::fs::remove_dir_all(&path).is_ok());
            on_interrupt(remove).map(|_cleanup| Self { dir, _cleanup })
        })
        .at(parent)
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}
