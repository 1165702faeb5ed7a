//! The files that a command's paths lead to.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use walkdir::WalkDir;

use super::hard_links::{FirstNames, LinksByDirectory};
use crate::base::threads::map_largest_first;
use crate::io::AtPath;
use crate::sys::files::{identity, name_count};

/// Is told how many more bytes of the files are done.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

/// One name of something in the file system.
#[derive(Clone)]
pub struct Name {
    pub path: PathBuf,
    /// This is the index of the command's path that led to it.
    pub root: usize,
    /// Whether it is that path itself.
    pub is_root: bool,
}

/// A file, with each of its names that was met.
pub struct TreeFile {
    pub names: Vec<Name>,
    pub metadata: Metadata,
    links: Arc<LinksByDirectory>,
    /// All files of its tree, once that has been walked.
    walked: Arc<OnceLock<FirstNames>>,
}

#[derive(Default)]
pub struct Tree {
    pub roots: Vec<PathBuf>,
    /// They are in the order of their first names.
    pub files: Vec<TreeFile>,
    /// The directories, and the symbolic links and special files in them, which are not followed or opened.
    pub others: Vec<(Name, Metadata)>,
    /// Whether something below one of the roots could not be read.
    pub has_gaps: bool,
}

impl TreeFile {
    pub fn at(path: &Path) -> Result<Self> {
        let name = Name { path: path.to_owned(), root: 0, is_root: true };
        Ok(Self {
            names: vec![name],
            metadata: fs::metadata(path).at(path)?,
            links: Arc::default(),
            walked: Arc::default(),
        })
    }

    /// The same file, known only by these of its names.
    pub fn with_names(&self, names: Vec<Name>) -> Self {
        Self {
            names,
            metadata: self.metadata.clone(),
            links: Arc::clone(&self.links),
            walked: Arc::clone(&self.walked),
        }
    }

    pub fn path(&self) -> &Path {
        &self.names[0].path
    }

    /// Whether the user asked for this very file rather than for a directory that holds it.
    pub fn is_named(&self) -> bool {
        self.names.iter().any(|name| name.is_root)
    }

    /// Whether the other file is in the same tree.
    pub fn was_walked_with(&self, other: &Metadata) -> bool {
        self.walked.get().is_some_and(|files| files.has_met(other))
    }

    /// The first bytes, which tell a file's kind. A pipe gives none, as it could not give them again.
    pub fn start(&self, size: usize) -> Result<Vec<u8>> {
        if !self.metadata.is_file() {
            return Ok(Vec::new());
        }
        let mut start = Vec::with_capacity(size);
        File::open(self.path()).and_then(|file| file.take(size as u64).read_to_end(&mut start)).at(self.path())?;
        Ok(start)
    }
}

impl Tree {
    /// Walks each of `roots`, and tells `note` what cannot be read. It fails only if no root can.
    pub fn collect(roots: &[PathBuf], mut note: impl FnMut(anyhow::Error)) -> Result<Self> {
        let mut tree = Self { roots: roots.to_vec(), ..Self::default() };
        let (mut first_names, links, walked) = (FirstNames::default(), Arc::default(), Arc::<OnceLock<_>>::default());
        for (root, root_path) in roots.iter().enumerate() {
            for (position, found) in walk(root_path).enumerate() {
                let (path, metadata) = match found {
                    Ok(found) => found,
                    Err(error) if root + 1 == roots.len() && tree.files.is_empty() && tree.others.is_empty() => {
                        return Err(error);
                    }
                    Err(error) => {
                        tree.has_gaps |= position > 0;
                        note(error);
                        continue;
                    }
                };
                let name = Name { path, root, is_root: position == 0 };
                if metadata.is_dir() || !(metadata.is_file() || name.is_root) {
                    tree.others.push((name, metadata));
                } else if let Some(index) = first_names.earlier(&metadata, tree.files.len()) {
                    tree.files[index].names.push(name);
                } else {
                    tree.files.push(TreeFile {
                        names: vec![name],
                        metadata,
                        links: Arc::clone(&links),
                        walked: Arc::clone(&walked),
                    });
                }
            }
        }
        walked.get_or_init(|| first_names);
        Ok(tree)
    }

    pub fn total_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.metadata.len()).sum()
    }

    /// The path of `name` below the directory that the user gave, or its last part if the user gave the file itself.
    pub fn relative<'a>(&self, name: &'a Name) -> &'a Path {
        match name.path.strip_prefix(&self.roots[name.root]) {
            Ok(inside) if !name.is_root => inside,
            _ => name.path.file_name().map_or(Path::new(""), Path::new),
        }
    }

    /// Runs `work` on every file in parallel. What it does not tell `progress` is told when it returns.
    pub fn map<R: Send>(&self, progress: Progress, work: impl Fn(&TreeFile, Progress) -> R + Sync) -> Vec<R> {
        // Opening a file takes about as long as reading this much of it.
        const OVERHEAD: u64 = 16 << 10;
        map_largest_first(
            &self.files,
            |file| file.metadata.len() + OVERHEAD,
            |file| {
                let told = AtomicU64::new(0);
                let result = work(file, &|bytes| {
                    told.fetch_add(bytes, Relaxed);
                    progress(bytes);
                });
                progress(file.metadata.len().saturating_sub(told.into_inner()));
                result
            },
        )
    }
}

/// Lists `root` and then all that lies below it, depth first and sorted by name.
/// A root that is a symbolic link is followed, and links below it are not.
pub fn walk(root: &Path) -> impl Iterator<Item = Result<(PathBuf, Metadata)>> {
    WalkDir::new(root).sort_by_file_name().into_iter().map(move |entry| {
        let entry = entry.or_else(|error| {
            let path = error.path().unwrap_or(root).to_owned();
            Err(error.into_io_error().unwrap_or_else(|| std::io::Error::other("a loop of directories"))).at(&path)
        })?;
        let metadata = if entry.depth() == 0 { fs::metadata(root) } else { fs::symlink_metadata(entry.path()) };
        metadata.at(entry.path()).map(|metadata| (entry.into_path(), metadata))
    })
}

/// Returns every name of a file, starting with its first, or `None` if some are neither known nor beside a known one.
pub fn all_names(file: &TreeFile) -> Result<Option<Vec<PathBuf>>> {
    let real = |path: &Path| fs::canonicalize(path).at(path);
    let first = real(file.path())?;
    let mut names = file.names.iter().map(|name| real(&name.path)).collect::<Result<BTreeSet<_>>>()?;
    let is_complete = |names: &BTreeSet<PathBuf>| names.len() as u64 >= name_count(&file.metadata);
    if !is_complete(&names) {
        let directories: BTreeSet<_> = names.iter().filter_map(|name| name.parent().map(Path::to_owned)).collect();
        names.extend(directories.iter().flat_map(|directory| file.links.names_in(directory, identity(&file.metadata))));
    }
    let others = names.iter().filter(|name| **name != first).cloned();
    Ok(is_complete(&names).then(|| std::iter::once(first.clone()).chain(others).collect()))
}
