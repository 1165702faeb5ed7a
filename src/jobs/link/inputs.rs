//! The input files of a link, which are read twice and never kept open.
//!
//! The first pass takes each object's symbols and notes. The second copies its code straight into
//! the output. So neither memory nor the kernel's limits on mappings and open files bound a link.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::base::{Source, threads};
use crate::formats::code_object::Unsupported;
use crate::formats::linker::{LinkedImage, NamePool, ParseWorkspace, PooledNames};
use crate::io::{AtPath, Input, Stamp};
use crate::sys::files::{self, FileExt};

/// Fewer objects than this are read before another thread could start.
const LEAST_SHARED: usize = 16;

/// A larger file is mapped, so that the first pass touches none of its code.
const LARGEST_READ: u64 = 256 << 10;

/// An input file, and how it was when it was first read.
pub struct InputFile<'a> {
    pub path: &'a Path,
    pub size: u64,
    stamp: Stamp,
}

pub struct ScannedInputs<'a, T> {
    pub files: Vec<InputFile<'a>>,
    /// There is one of these for each file.
    pub found: Vec<T>,
    pub names: PooledNames,
}

/// What `read` makes of each file. If any fails, the error is that of the first in order.
pub fn scan<T: Send>(
    paths: &[PathBuf],
    read: impl Fn(&[u8], &Path, &mut ParseWorkspace) -> Result<T> + Sync,
) -> Result<ScannedInputs<'_, T>> {
    let pool = NamePool::default();
    let first_failure = AtomicUsize::new(usize::MAX);
    let read_file = |(workspace, buffer): &mut (ParseWorkspace, Vec<u8>), path| {
        let file = InputFile::new(path)?;
        let found = if file.size > LARGEST_READ {
            read(&Input::open(path)?, path, workspace)?
        } else {
            let bytes = file.read_whole(buffer)?;
            read(bytes, path, workspace)?
        };
        anyhow::Ok((file, found))
    };
    let results: Vec<Option<Result<_>>> = threads::parallel_up_to(paths.len() / LEAST_SHARED, || {
        // Each thread has a workspace, rather than each of rayon's many tasks, since one gets faster with use.
        let workers: Vec<_> =
            (0..rayon::current_num_threads()).map(|_| Mutex::new((pool.workspace(), Vec::new()))).collect();
        let each = paths.par_iter().enumerate().map(|(index, path)| {
            let worker = &mut workers[rayon::current_thread_index().unwrap_or(0)].lock().unwrap();
            let result = (index < first_failure.load(Relaxed)).then(|| read_file(worker, path.as_path()).at(path));
            if let Some(Err(_)) = result {
                first_failure.fetch_min(index, Relaxed);
            }
            result
        });
        each.collect()
    });
    let mut scanned = ScannedInputs {
        files: Vec::with_capacity(paths.len()),
        found: Vec::with_capacity(paths.len()),
        names: pool.finish(),
    };
    for result in results.into_iter().flatten() {
        let (file, found) = result?;
        scanned.files.push(file);
        scanned.found.push(found);
    }
    Ok(scanned)
}

/// The output of a link, with the files that its code comes from.
pub struct LinkedFile<'a> {
    pub image: LinkedImage,
    pub files: Vec<InputFile<'a>>,
}

impl Source for LinkedFile<'_> {
    fn size(&self) -> u64 {
        self.image.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.image.read_at(offset, buffer, |object, offset, buffer| {
            let file = &self.files[object];
            file.read_at(offset, buffer).at(file.path)
        })
    }
}

impl<'a> InputFile<'a> {
    fn new(path: &'a Path) -> Result<Self> {
        // We ask by name, since opening a pipe would take its bytes away from the real linker.
        let metadata = files::metadata(path)?;
        ensure!(!metadata.is_dir(), "Is a directory");
        ensure!(metadata.is_file(), Unsupported("not a regular file".into()));
        Ok(Self { path, size: metadata.len(), stamp: Stamp::of(&metadata) })
    }

    fn read_whole<'b>(&self, buffer: &'b mut Vec<u8>) -> Result<&'b [u8]> {
        let size = self.size as usize;
        buffer.resize(buffer.len().max(size), 0);
        self.read_at(0, &mut buffer[..size])?;
        Ok(&buffer[..size])
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let file = File::open(self.path)?;
        let outcome = file.read_exact_at(buffer, offset);
        self.stamp.ensure_same(&files::metadata_of(&file)?)?;
        Ok(outcome?)
    }
}
