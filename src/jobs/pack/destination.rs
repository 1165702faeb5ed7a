//! The directory that is unpacked into.
//!
//! The tree is built in a private directory within it, and renamed into place only once all of it has been checked.
//! Nothing is written through a symbolic link: an entry's parent is a directory that we made, or found to be one.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps, UTIME_OMIT};

use crate::formats::pack::{Entry, Kind};
use crate::io::signals::{OnInterrupt, on_interrupt};
use crate::io::{AtPath, ScratchDir, quoted};

/// What a directory's owner needs in order to fill it.
const OWNER_ACCESS: u32 = 0o700;

pub struct Destination {
    root: PathBuf,
    replace: bool,
    staged: PathBuf,
    // Dropped in this order, so that a directory that we made is empty again if nothing was published.
    scratch: ScratchDir,
    made: MadeDirectories,
}

impl Destination {
    /// Fails before anything is written where a file is in the way. `entries` start with the root.
    pub fn prepare(root: &Path, entries: &[Entry], replace: bool) -> Result<Self> {
        moves(root, entries, replace)?;
        let made = MadeDirectories::down_to(root)?;
        let scratch = ScratchDir::new_in(root)?;
        let staged = scratch.path().join("tree");
        let destination = Self { root: root.to_owned(), replace, staged, scratch, made };
        for entry in entries.iter().filter(|entry| entry.kind == Kind::Directory) {
            let path = destination.staged.join(&entry.path);
            DirBuilder::new().mode(OWNER_ACCESS).create(path).at(&destination.final_path(entry))?;
        }
        Ok(destination)
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn final_path(&self, entry: &Entry) -> PathBuf {
        self.root.join(&entry.path)
    }

    pub fn create_file(&self, entry: &Entry) -> Result<File> {
        File::create_new(self.staged.join(&entry.path)).at(&self.final_path(entry))
    }

    pub fn open_file(&self, entry: &Entry) -> io::Result<File> {
        File::open(self.staged.join(&entry.path))
    }

    /// Adds what has no content, and moves the tree into place. Its directories stay writable until they are closed.
    pub fn publish(self, entries: &[Entry]) -> Result<Published<'_>> {
        for entry in &entries[1..] {
            self.complete(entry, entries).at(&self.final_path(entry))?;
        }
        let moves = moves(&self.root, entries, self.replace)?;
        if !self.made.is_empty() {
            open_to_owner(&self.root, &entries[0]).at(&self.root)?;
        }
        for &Move { subtree, is_occupied } in &moves {
            let (from, to) = (self.staged.join(&subtree[0].path), self.final_path(&subtree[0]));
            // A directory cannot be renamed over a file.
            if is_occupied && subtree[0].kind == Kind::Directory {
                fs::remove_file(&to).at(&to)?;
            }
            fs::rename(from, &to).at(&to)?;
        }
        let subtrees = moves.into_iter().map(|step| step.subtree);
        let subtrees = if self.made.is_empty() { subtrees.collect() } else { vec![entries] };
        self.made.keep();
        Ok(Published { root: self.root, subtrees })
    }

    fn complete(&self, entry: &Entry, entries: &[Entry]) -> io::Result<()> {
        let path = self.staged.join(&entry.path);
        match &entry.kind {
            Kind::Directory => return open_to_owner(&path, entry),
            Kind::HardLink { original } => return fs::hard_link(self.staged.join(&entries[*original].path), path),
            Kind::File { size: 0 } => drop(File::create_new(&path)?),
            Kind::File { .. } => {}
            Kind::Symlink { target } => symlink(target, &path)?,
            Kind::Fifo => rustix::fs::mkfifoat(CWD, &path, Mode::empty())?,
        }
        set_attributes(&path, entry)
    }
}

/// An entry with all that lies below it, which one rename puts in place.
struct Move<'a> {
    subtree: &'a [Entry],
    is_occupied: bool,
}

/// Directories that are there already are merged into.
fn moves<'a>(root: &Path, entries: &'a [Entry], replace: bool) -> Result<Vec<Move<'a>>> {
    ensure!(!root.exists() || root.is_dir(), "{}: not a directory", quoted(root));
    let (mut moves, mut rest) = (Vec::new(), &entries[1..]);
    while let [entry, after @ ..] = rest {
        let path = root.join(&entry.path);
        let existing = match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            other => Some(other.at(&path)?),
        };
        match &existing {
            Some(existing) if existing.is_dir() && entry.kind == Kind::Directory => {
                rest = after;
                continue;
            }
            Some(existing) if existing.is_dir() => bail!("{}: a directory is in the way of this file", quoted(&path)),
            Some(_) => ensure!(replace, "{}: already exists; --force replaces it", quoted(&path)),
            None => {}
        }
        let subtree;
        (subtree, rest) = rest.split_at(rest.iter().take_while(|other| other.path.starts_with(&entry.path)).count());
        moves.push(Move { subtree, is_occupied: existing.is_some() });
    }
    Ok(moves)
}

/// What an archive has added to a directory.
pub struct Published<'a> {
    root: PathBuf,
    subtrees: Vec<&'a [Entry]>,
}

impl Published<'_> {
    /// Files, and directories that hold nothing but the archive's files.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let tops = self.subtrees.iter().map(|subtree| &subtree[0]);
        tops.map(|top| self.root.join(&top.path))
    }

    /// Gives rewritten files their times back, so that an install can be reproduced.
    pub fn restore_file_times(&self) -> Result<()> {
        self.set_attributes_of(|kind| matches!(kind, Kind::File { .. }))
    }

    /// Gives the new directories their modes and times, which must come after every change within them.
    pub fn close_directories(self) -> Result<()> {
        self.set_attributes_of(|kind| *kind == Kind::Directory)
    }

    fn set_attributes_of(&self, is_wanted: impl Fn(&Kind) -> bool) -> Result<()> {
        for entry in self.subtrees.iter().copied().flatten().rev().filter(|entry| is_wanted(&entry.kind)) {
            let path = self.root.join(&entry.path);
            set_attributes(&path, entry).at(&path)?;
        }
        Ok(())
    }
}

fn open_to_owner(directory: &Path, entry: &Entry) -> io::Result<()> {
    fs::set_permissions(directory, Permissions::from_mode(entry.mode | OWNER_ACCESS))
}

fn set_attributes(path: &Path, entry: &Entry) -> io::Result<()> {
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec: entry.modified.seconds, tv_nsec: entry.modified.nanoseconds.into() },
    };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    let mode = match (&entry.kind, entry.owner) {
        (Kind::Symlink { .. }, _) => return Ok(()),
        (_, Some(_)) => fs::symlink_metadata(path).map(|made| entry.mode_for(made.uid(), made.gid()))?,
        (_, None) => entry.mode,
    };
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// The destination and those of its parents that were missing. They go again unless the unpacking succeeds.
struct MadeDirectories {
    innermost_first: Vec<PathBuf>,
    _cleanup: OnInterrupt,
}

impl MadeDirectories {
    fn down_to(root: &Path) -> Result<Self> {
        let is_missing = |path: &&Path| !path.as_os_str().is_empty() && fs::symlink_metadata(path).is_err();
        let innermost_first: Vec<PathBuf> = root.ancestors().take_while(is_missing).map(Into::into).collect();
        let paths = innermost_first.clone();
        let made = Self { innermost_first, _cleanup: on_interrupt(move |_| remove_if_empty(&paths))? };
        fs::create_dir_all(root).at(root)?;
        Ok(made)
    }

    fn is_empty(&self) -> bool {
        self.innermost_first.is_empty()
    }

    fn keep(mut self) {
        self.innermost_first.clear();
    }
}

impl Drop for MadeDirectories {
    fn drop(&mut self) {
        remove_if_empty(&self.innermost_first);
    }
}

fn remove_if_empty(directories: &[PathBuf]) {
    directories.iter().for_each(|directory| _ = fs::remove_dir(directory));
}
