//! Putting a new file in the place of an old one, with everything that the old one had.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::SystemTime;

use anyhow::{Result, ensure};

use crate::base::{Joined, STEP};
use crate::io::{AtPath, Input, Output};
use crate::sys::files::{self, identity};
use crate::sys::permissions::Permissions;

/// A finished file that nobody else can see yet.
pub struct Draft {
    output: Output,
    /// The part of the original's permissions that it could not be given.
    lost: Option<&'static str>,
}

impl Draft {
    pub fn write(path: &Path, bytes: Joined, original: &Input, latest_time: Option<SystemTime>) -> Result<Self> {
        let mut output = Output::create_private(path)?;
        output.fill(&bytes)?;
        // Permissions come after the content, because a write clears some of them.
        let lost = Permissions::of(original.path(), original.metadata()).give_to(output.file()).at(path)?;
        if let Some(time) = latest_time.filter(|&time| time < SystemTime::now()) {
            output.file().set_modified(time).at(path)?;
        }
        Ok(Self { output, lost })
    }

    /// Says why the draft must not take its original's place, if it could not be given the same permissions.
    pub fn obstacle(&self) -> Option<String> {
        self.lost.map(|part| format!("this user could not keep its {part}; write a copy with -o"))
    }

    /// Gives `check` the draft as the file system has it, while the disk catches up if `sync` is set.
    pub fn read_back(&self, sync: bool, check: impl FnOnce(&Input) -> Result<()>) -> Result<()> {
        let file = self.output.file();
        let written = self.output.read_back()?;
        thread::scope(|scope| {
            // A small file is checked in less time than a thread takes to start.
            let is_worth_thread = sync && written.len() > STEP;
            let syncing = is_worth_thread.then(|| thread::Builder::new().spawn_scoped(scope, || file.sync_all()).ok());
            check(&written)?;
            match syncing.flatten() {
                Some(thread) => thread.join().expect("syncing does not panic"),
                None if sync => file.sync_all(),
                None => Ok(()),
            }
            .at(self.output.path())
        })
    }

    /// `names` are all the names of the file that it replaces, or none for a copy. Either all change or none does.
    pub fn publish(self, original: &Input, names: &[PathBuf]) -> Result<()> {
        original.ensure_unchanged()?;
        for name in names {
            let is_same = identity(&files::metadata(name).at(name)?) == identity(original.metadata());
            ensure!(is_same, "the file was replaced while it was read");
        }
        self.output.commit_with_links(names.get(1..).unwrap_or_default())
    }
}
