//! `--debug-dir`: a directory of separate debug files, laid out by build ID as `/usr/lib/debug` is.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_128;

use crate::base::Source;
use crate::base::threads::lock;
use crate::formats::code_object::DebugFile;
use crate::io::{AtPath, Input, Output, quoted};

#[derive(Debug)]
pub struct DebugDirectory {
    pub path: PathBuf,
    dry_run: bool,
    /// The size and hash of each debug file of this run.
    files: Mutex<BTreeMap<PathBuf, (u64, u128)>>,
}

impl DebugDirectory {
    pub fn new(path: PathBuf, dry_run: bool) -> Self {
        Self { path, dry_run, files: Mutex::default() }
    }

    /// Writes the debug file of a code object that has DWARF. It is on disk before the stripped code can be.
    pub fn add(&self, code_object: &[u8]) -> Result<()> {
        let debug_file = DebugFile::of(code_object)?;
        let (path, content) = (self.path.join(debug_file.relative_path()), debug_file.content.read_all()?);
        let record = (content.size(), xxh3_128(&content));
        let first_record = *lock(&self.files).entry(path.clone()).or_insert(record);
        let exists = path.exists();
        let is_same = first_record == record && (!exists || *Input::open(&path)? == content);
        ensure!(is_same, "{} belongs to other code with the same build ID", quoted(&path));
        if exists || self.dry_run {
            return Ok(());
        }
        let directory = path.parent().expect("the path has directories");
        fs::create_dir_all(directory).at(directory)?;
        let mut output = Output::create(&path)?;
        output.fill(&content)?;
        output.file().sync_data().at(&path)?;
        output.commit()
    }

    /// The number of debug files, and their total size.
    pub fn totals(&self) -> (usize, u64) {
        let files = lock(&self.files);
        (files.len(), files.values().map(|(size, _)| size).sum())
    }
}
