//! The input files of a link, which are read twice and never kept open.
//!
//! The first pass takes each object's symbols and notes. The second copies its code straight into
//! the output. So neither memory nor the kernel's limits on mappings and open files bound a link.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, anyhow, ensure};
use rayon::prelude::*;

use crate::formats::kernel::{Image, Interner, NamePool, Names, Unsupported};
use crate::io::{AtPath, Input, Source, threads};

/// Fewer objects than this are read before another thread could start.
const LEAST_SHARED: usize = 16;

/// An input file, and how it was when it was first read.
pub struct InputFile<'a> {
    pub path: &'a Path,
    pub size: u64,
    stamp: Stamp,
}

type Stamp = (u64, u64, i64, i64);

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

/// What `read` makes of each file. If any fails, the error is that of the first in order.
pub fn scan<T: Send>(
    paths: &[PathBuf],
    read: impl Fn(&[u8], &Path, &mut Interner) -> Result<T> + Sync,
) -> Result<(Vec<(InputFile<'_>, T)>, Names)> {
    let pool = NamePool::default();
    let first_failure = AtomicUsize::new(usize::MAX);
    let read_file = |names: &mut Interner, path| {
        // Opening a pipe would take its bytes away from the real linker.
        let metadata = fs::metadata(path)?;
        ensure!(!metadata.is_dir(), "Is a directory");
        ensure!(metadata.is_file(), Unsupported("not a regular file".into()));
        let found = read(&Input::open(path)?, path, names)?;
        Ok((InputFile { path, size: metadata.len(), stamp: stamp(&metadata) }, found))
    };
    let results: Vec<Option<Result<_>>> = threads::parallel_up_to(paths.len() / LEAST_SHARED, || {
        let each = paths.par_iter().enumerate().map_init(
            || pool.interner(),
            |names, (index, path)| {
                let result = (index < first_failure.load(Relaxed)).then(|| read_file(names, path.as_path()).at(path));
                if let Some(Err(_)) = result {
                    first_failure.fetch_min(index, Relaxed);
                }
                result
            },
        );
        each.collect()
    });
    Ok((results.into_iter().flatten().collect::<Result<_>>()?, pool.finish()))
}

/// The output of a link, with the files that its code comes from.
pub struct Linked<'a> {
    pub image: Image,
    pub files: Vec<InputFile<'a>>,
}

impl Source for Linked<'_> {
    fn size(&self) -> u64 {
        self.image.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.image.read_at(offset, buffer, |object, offset, buffer| {
            let file = &self.files[object];
            file.read_again(offset, buffer).at(file.path)
        })
    }
}

impl InputFile<'_> {
    fn read_again(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let file = File::open(self.path)?;
        let outcome: io::Result<()> = file.read_exact_at(buffer, offset);
        if stamp(&file.metadata()?) != self.stamp {
            return Err(anyhow!("the file changed while it was read"));
        }
        Ok(outcome?)
    }
}
