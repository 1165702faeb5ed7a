//! Changes to directories that are made for the sake of a job, and that must not stay if it is never finished.

use std::path::Path;
use std::sync::Mutex;
use std::{fs, io};

use crate::base::threads::lock;
use crate::io::{Cleanup, uninterrupted};
use crate::sys::directory::Directory;

/// What a directory's owner needs in order to fill it.
pub const OWNER_ACCESS: u32 = 0o700;

/// The changes are undone, from the last to the first, when this is dropped or the process ends early.
#[derive(Default)]
pub struct ProvisionalChanges(Mutex<Vec<Cleanup>>);

impl ProvisionalChanges {
    /// Makes a directory and its parents where they are missing. Undoing this removes those that are empty.
    pub fn make_directories(&self, path: &Path) -> io::Result<()> {
        let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.is_dir();
        let missing: Vec<&Path> = path.ancestors().take_while(is_missing).collect();
        missing.into_iter().rev().try_for_each(|path| self.make_directory(path, |path| fs::create_dir(path)))
    }

    /// Makes one directory with `create`, unless it is there already.
    pub fn make_directory(&self, path: &Path, create: fn(&Path) -> io::Result<()>) -> io::Result<()> {
        let made = path.to_owned();
        match self.change(|| create(path), move || _ = fs::remove_dir(made)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
            result => result,
        }
    }

    /// Announces a file that is about to be written. Undoing this removes it, unless it took the place of another.
    pub fn expect_file(&self, path: &Path) -> io::Result<()> {
        let file = path.to_owned();
        if path.symlink_metadata().is_ok() { Ok(()) } else { self.change(|| Ok(()), move || _ = fs::remove_file(file)) }
    }

    /// Lets us write in a directory that has `mode`. If it is not ours, the write that follows tells the user so.
    pub fn open_to_owner(&self, base: &Directory, path: &Path, mode: u32) {
        if mode & OWNER_ACCESS != OWNER_ACCESS {
            let (opened_base, opened) = (base.clone(), path.to_owned());
            let close = move || _ = opened_base.set_mode(&opened, mode);
            let _ = self.change(|| base.set_mode(path, mode | OWNER_ACCESS), close);
        }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    /// Makes all the changes final. An interrupt undoes either all of them or none.
    pub fn keep(&self) {
        let mut cleanups = lock(&self.0);
        uninterrupted(|| cleanups.drain(..).for_each(|cleanup| cleanup.cancel()));
    }

    fn change(&self, make: impl FnOnce() -> io::Result<()>, undo: impl FnOnce() + Send + 'static) -> io::Result<()> {
        // The lock keeps the list in the order of the changes.
        let mut cleanups = lock(&self.0);
        cleanups.push(Cleanup::after(|| Ok((make()?, undo)))?.1);
        Ok(())
    }
}

impl Drop for ProvisionalChanges {
    fn drop(&mut self) {
        while lock(&self.0).pop().is_some() {}
    }
}
