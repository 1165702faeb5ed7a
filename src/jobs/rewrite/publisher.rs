//! Where the new content of a file goes.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use crate::base::Joined;
use crate::io::Input;
use crate::tree::{self, Draft, TreeFile};

/// Compares the whole of a new file with what it was meant to be.
pub type ReadBack<'a> = &'a (dyn Fn(&[u8]) -> Result<()> + Sync);

pub trait Publisher: Sync {
    /// A reason why the file cannot change, whatever its new content.
    fn obstacle(&self, file: &TreeFile) -> Result<Option<&'static str>>;

    /// Gives the reason if the file had to stay as it was.
    fn put(&self, file: &TreeFile, input: &Input, bytes: Joined, check: ReadBack) -> Result<Option<String>>;
}

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// `sync` waits for the disk, for a file that could not simply be built again.
    InPlace {
        sync: bool,
    },
    Copy(&'a Path),
    /// Nothing is written, and the outcome is what it would be in place or to a copy.
    DryRun {
        in_place: bool,
    },
}

#[derive(Clone, Copy)]
pub struct OnDisk<'a> {
    pub destination: Destination<'a>,
    /// The new file gets no later time than this.
    pub latest_time: Option<SystemTime>,
}

impl OnDisk<'_> {
    /// Gives the path to write, or `None` in a dry run.
    pub fn path<'a>(&'a self, file: &'a TreeFile) -> Option<&'a Path> {
        match self.destination {
            Destination::InPlace { .. } => Some(file.path()),
            Destination::Copy(path) => Some(path),
            Destination::DryRun { .. } => None,
        }
    }

    /// Gives `None` if some of the file's hard links cannot be found.
    fn names_to_replace(&self, file: &TreeFile) -> Result<Option<Vec<PathBuf>>> {
        match self.destination {
            Destination::Copy(_) | Destination::DryRun { in_place: false } => Ok(Some(Vec::new())),
            _ => tree::all_names(file),
        }
    }
}

const LINKED_ELSEWHERE: &str = "it has hard links elsewhere; name them too, or write a copy with -o";

impl Publisher for OnDisk<'_> {
    fn obstacle(&self, file: &TreeFile) -> Result<Option<&'static str>> {
        Ok(self.names_to_replace(file)?.is_none().then_some(LINKED_ELSEWHERE))
    }

    fn put(&self, file: &TreeFile, input: &Input, bytes: Joined, check: ReadBack) -> Result<Option<String>> {
        let Some(names) = self.names_to_replace(file)? else { return Ok(Some(LINKED_ELSEWHERE.to_owned())) };
        let Some(path) = self.path(file) else { return Ok(None) };
        let draft = Draft::write(path, bytes, input, self.latest_time)?;
        if let (Destination::InPlace { .. }, Some(reason)) = (self.destination, draft.obstacle()) {
            return Ok(Some(reason));
        }
        draft.read_back(matches!(self.destination, Destination::InPlace { sync: true }), |written| check(written))?;
        draft.publish(input, &names).map(|()| None)
    }
}
