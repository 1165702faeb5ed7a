//! Directories that are made or opened for the sake of a job, and that must not stay so if it fails.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::io::Cleanup;
use crate::sys::directory::Directory;

/// What a directory's owner needs in order to fill it.
pub const OWNER_ACCESS: u32 = 0o700;

/// The changes are undone, from the last to the first, when this is dropped or the process ends early.
#[derive(Default)]
pub struct DirectoryChanges(Vec<Cleanup>);

impl DirectoryChanges {
    /// Makes a directory and its parents where they are missing. Undoing this removes those that are empty.
    pub fn make_all(&mut self, path: &Path) -> io::Result<()> {
        let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.is_dir();
        let missing: Vec<&Path> = path.ancestors().take_while(is_missing).collect();
        missing.into_iter().rev().try_for_each(|path| self.make(path, |path| fs::create_dir(path)))
    }

    /// Makes one directory with `create`, and returns `Ok` as well if it is there already.
    pub fn make(&mut self, path: &Path, create: fn(&Path) -> io::Result<()>) -> io::Result<()> {
        let made = path.to_owned();
        match Cleanup::after(|| Ok((create(path)?, move || _ = fs::remove_dir(made)))) {
            Ok(((), removal)) => self.0.push(removal),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Lets us write in a directory that has `mode`. If it is not ours, the write that follows tells the user so.
    pub fn open_to_owner(&mut self, base: &Directory, path: &Path, mode: u32) {
        if mode & OWNER_ACCESS != OWNER_ACCESS {
            let opened: (Directory, PathBuf) = (base.clone(), path.to_owned());
            let close = move || _ = opened.0.set_mode(&opened.1, mode);
            let cleanup = Cleanup::after(|| Ok((base.set_mode(path, mode | OWNER_ACCESS)?, close)));
            self.0.extend(cleanup.map(|((), cleanup)| cleanup));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keep(&self) {
        self.0.iter().for_each(Cleanup::cancel);
    }
}

impl Drop for DirectoryChanges {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}
