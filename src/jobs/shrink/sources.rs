//! The files that a command's paths lead to.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use super::Progress;
use super::schedule::map_largest_first;
use crate::formats::host::{self, DeviceCode};
use crate::io::{AtPath, Input, identity};

/// One name of something in the file system.
#[derive(Clone)]
pub struct Name {
    pub path: PathBuf,
    /// Which of the command's paths led to it.
    pub root: usize,
    /// Whether it is that path itself.
    pub is_root: bool,
}

/// A file, with each of its names that was met.
pub struct Source {
    pub names: Vec<Name>,
    pub metadata: Metadata,
}

#[derive(Default)]
pub struct Sources {
    pub roots: Vec<PathBuf>,
    /// In the order of their first names.
    pub files: Vec<Source>,
    /// The directories, and the symbolic links and special files in them, which are not followed or opened.
    pub others: Vec<(Name, Metadata)>,
}

impl Source {
    pub fn file(path: &Path) -> Result<Self> {
        let name = Name { path: path.to_owned(), root: 0, is_root: true };
        Ok(Self { names: vec![name], metadata: fs::metadata(path).at(path)? })
    }

    pub fn path(&self) -> &Path {
        &self.names[0].path
    }

    /// Whether the user asked for this very file rather than for a directory that holds it.
    pub fn is_named(&self) -> bool {
        self.names.iter().any(|name| name.is_root)
    }

    /// Gives `work` the file's device code, unless it has none. Errors name the file.
    pub fn with_code<T>(&self, work: impl FnOnce(&Input, &DeviceCode) -> Result<T>) -> Result<Option<T>> {
        let path = self.path();
        if self.metadata.is_file() && !host::may_hold_code(&self.start()?) {
            return Ok(None);
        }
        let input = Input::open(path)?;
        let result =
            host::find(&input).and_then(|code| (!code.pieces.is_empty()).then(|| work(&input, &code)).transpose());
        // What looks like damage may be a file that is still being written.
        result.or_else(|error| input.ensure_unchanged().and(Err(error))).at(path)
    }

    /// For a file that the user asked for and in which nothing was found: why there may be something all the same.
    pub fn blind_spot(&self) -> Option<&'static str> {
        host::blind_spot(&self.is_named().then(|| self.start().ok())??)
    }

    /// The first bytes, which tell a file's kind. A pipe gives none, as it could not give them again.
    pub fn start(&self) -> Result<Vec<u8>> {
        if !self.metadata.is_file() {
            return Ok(Vec::new());
        }
        let mut start = Vec::with_capacity(host::SNIFF_SIZE);
        File::open(self.path())
            .and_then(|file| file.take(host::SNIFF_SIZE as u64).read_to_end(&mut start))
            .at(self.path())?;
        Ok(start)
    }
}

impl Sources {
    /// A path that is a symbolic link is followed; links below a directory are not.
    pub fn collect(roots: &[PathBuf]) -> Result<Self> {
        let mut sources = Self { roots: roots.to_vec(), ..Self::default() };
        let mut known: HashMap<_, usize> = HashMap::new();
        for (root, root_path) in roots.iter().enumerate() {
            for entry in WalkDir::new(root_path).sort_by_file_name() {
                let entry = entry.or_else(|error| {
                    let path = error.path().unwrap_or(root_path).to_owned();
                    Err(error.into_io_error().unwrap_or_else(|| std::io::ErrorKind::Other.into())).at(&path)
                })?;
                let name = Name { root, is_root: entry.depth() == 0, path: entry.into_path() };
                let metadata = if name.is_root { fs::metadata(&name.path) } else { fs::symlink_metadata(&name.path) };
                let metadata = metadata.at(&name.path)?;
                if metadata.is_dir() || !(metadata.is_file() || name.is_root) {
                    sources.others.push((name, metadata));
                    continue;
                }
                match known.entry(identity(&metadata)) {
                    Entry::Occupied(index) => sources.files[*index.get()].names.push(name),
                    Entry::Vacant(place) => {
                        place.insert(sources.files.len());
                        sources.files.push(Source { names: vec![name], metadata });
                    }
                }
            }
        }
        Ok(sources)
    }

    pub fn total_bytes(&self) -> u64 {
        self.files.iter().map(|source| source.metadata.len()).sum()
    }

    /// The path of `name` below the directory that the user gave, or its last part if the user gave the file itself.
    pub fn relative<'a>(&self, name: &'a Name) -> &'a Path {
        match name.path.strip_prefix(&self.roots[name.root]) {
            Ok(inside) if !name.is_root => inside,
            _ => name.path.file_name().map_or(Path::new(""), Path::new),
        }
    }

    /// Runs `work` on every file in parallel. What it does not tell `progress` is told when it returns.
    pub fn map<R: Send>(&self, progress: Progress, work: impl Fn(&Source, Progress) -> R + Sync) -> Vec<R> {
        use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
        // Opening a file takes about as long as reading this much of it.
        const OVERHEAD: u64 = 16 << 10;
        map_largest_first(
            &self.files,
            |source| source.metadata.len() + OVERHEAD,
            |source| {
                let told = AtomicU64::new(0);
                let result = work(source, &|bytes| {
                    told.fetch_add(bytes, Relaxed);
                    progress(bytes);
                });
                progress(source.metadata.len().saturating_sub(told.into_inner()));
                result
            },
        )
    }
}
