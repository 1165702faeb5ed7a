//! Putting a new file in the place of an old one, with everything that the old one had.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::fs::{self, File, Metadata, Permissions};
use std::os::unix::fs::{DirEntryExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::fs::XattrFlags;

use super::sources::Source;
use crate::io::{AtPath, Input, Joined, Output, ScratchDir, identity};

/// Linux's limit on a list of extended attributes, and on each value.
const LARGEST_ATTRIBUTE: usize = 64 << 10;

/// A finished file that nobody else can see yet.
pub struct Draft(Output);

impl Draft {
    pub fn write(path: &Path, bytes: Joined, like: &Input) -> Result<Self> {
        let mut output = Output::create(path)?;
        output.fill(&bytes)?;
        copy_attributes(like.path(), like.metadata(), output.file()).at(path)?;
        Ok(Self(output))
    }

    /// Gives `check` the draft as the file system has it, while the disk catches up if `sync` is set.
    pub fn read_back(&self, sync: bool, check: impl FnOnce(&Input) -> Result<()>) -> Result<()> {
        let file = self.0.file();
        let written = self.0.read_back()?;
        std::thread::scope(|scope| {
            let syncing =
                sync.then(|| std::thread::Builder::new().spawn_scoped(scope, || file.sync_all())).transpose()?;
            check(&written)?;
            syncing.map_or(Ok(()), |thread| thread.join().expect("syncing does not panic")).at(self.0.path())
        })
    }

    /// `names` are all the names of the file that it replaces, or none for a copy.
    pub fn publish(self, original: &Input, names: &[PathBuf]) -> Result<()> {
        original.ensure_unchanged()?;
        for name in names {
            let is_same = identity(&fs::metadata(name).at(name)?) == identity(original.metadata());
            ensure!(is_same, "the file was replaced while it was read");
        }
        self.0.commit()?;
        names.iter().skip(1).try_for_each(|name| link_over(&names[0], name))
    }
}

/// Makes `name` another name of `file`. Whatever had that name keeps it until the last instant.
pub fn link_over(file: &Path, name: &Path) -> Result<()> {
    let scratch = ScratchDir::new_in(name.parent().unwrap_or(Path::new(".")))?;
    let link = scratch.path().join("link");
    fs::hard_link(file, &link).and_then(|()| fs::rename(&link, name)).at(name)
}

/// Every name of a file, starting with its first, or `None` if some are neither known nor beside a known one.
pub fn all_names(source: &Source) -> Result<Option<Vec<PathBuf>>> {
    let real = |path: &Path| fs::canonicalize(path).at(path);
    let first = real(source.path())?;
    let mut names = source.names.iter().map(|name| real(&name.path)).collect::<Result<BTreeSet<_>>>()?;
    let is_complete = |names: &BTreeSet<PathBuf>| names.len() as u64 >= source.metadata.nlink();
    if !is_complete(&names) {
        let directories: BTreeSet<_> = names.iter().filter_map(|name| name.parent().map(Path::to_owned)).collect();
        let beside = directories.iter().flat_map(fs::read_dir).flatten().flatten();
        let candidates = beside.filter(|entry| entry.ino() == source.metadata.ino());
        let links = candidates
            .filter(|entry| entry.metadata().is_ok_and(|found| identity(&found) == identity(&source.metadata)));
        names.extend(links.map(|entry| entry.path()));
    }
    let others = names.iter().filter(|name| **name != first).cloned();
    Ok(is_complete(&names).then(|| std::iter::once(first.clone()).chain(others).collect()))
}

/// Owner, mode and extended attributes, as `cp -a` keeps them. Call it after writing, which clears some of them.
pub fn copy_attributes(path: &Path, metadata: &Metadata, to: &File) -> std::io::Result<()> {
    const SET_ID: u32 = 0o6000;
    let has_owner = std::os::unix::fs::fchown(to, Some(metadata.uid()), Some(metadata.gid())).is_ok();
    let mut names = vec![0; LARGEST_ATTRIBUTE];
    let len = rustix::fs::listxattr(path, &mut names[..]).unwrap_or(0);
    for name in names[..len].split_inclusive(|&byte| byte == 0).flat_map(CStr::from_bytes_with_nul) {
        let mut value = vec![0; LARGEST_ATTRIBUTE];
        // Not every user may set every attribute, and not every file system has them.
        let _ = rustix::fs::getxattr(path, name, &mut value[..])
            .and_then(|len| rustix::fs::fsetxattr(to, name, &value[..len], XattrFlags::empty()));
    }
    to.set_permissions(Permissions::from_mode(metadata.mode() & if has_owner { !0 } else { !SET_ID }))
}
