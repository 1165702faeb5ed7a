//! A tree that arrives in a directory whole or not at all.
//!
//! It is built in a private directory within its destination, and then renamed into place. If one rename fails, the
//! earlier ones are undone. Nothing is written through a symbolic link: an entry's parent is a directory that we made,
//! or found to be one.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::provisional::{OWNER_ACCESS, ProvisionalChanges};
use crate::io::{AtPath, ScratchDir, quoted, uninterrupted};
use crate::sys::conventions::without_case;
use crate::sys::directory::Directory;
use crate::sys::files;

/// One entry of a tree. A list of them starts with the root, and is in the order of a depth-first walk.
pub trait StagedNode {
    /// The path below the root, whose own path is empty.
    fn path(&self) -> &Path;
    /// The mode that it is to have in the end, if it is a directory.
    fn directory_mode(&self) -> Option<u32>;
}

pub struct StagedTree<'a, N> {
    nodes: &'a [N],
    root: PathBuf,
    replace: bool,
    destination: Directory,
    staged: Directory,
    /// It holds what is replaced, on a file system that cannot swap two files.
    aside: Directory,
    // These are dropped in this order, so that a directory that we made is empty again if nothing was published.
    scratch: ScratchDir,
    reopened: ProvisionalChanges,
    made: ProvisionalChanges,
}

/// What has been added to the destination. Until this is dropped, its owner can write in all of its directories.
pub struct Published<'a, N> {
    pub destination: Directory,
    /// Each is a node with all that lies below it, and holds nothing that was there before.
    pub subtrees: Vec<&'a [N]>,
    _reopened: ProvisionalChanges,
}

/// A range of the nodes that one rename puts in place.
struct SubtreeMove {
    subtree: Range<usize>,
    is_occupied: bool,
}

impl<'a, N: StagedNode> StagedTree<'a, N> {
    /// Makes the tree's directories. It fails before anything is written where a file is in the way.
    pub fn prepare(root: &Path, nodes: &'a [N], replace: bool) -> Result<Self> {
        ensure!(!root.exists() || root.is_dir(), "{}: not a directory", quoted(root));
        ensure_distinct(root, nodes)?;
        // Removing the private directory takes an open file for each level of the tree.
        files::allow_many_open_files();
        let made = ProvisionalChanges::default();
        made.make_directories(root).at(root)?;
        let destination = Directory::open(root).at(root)?;
        let reopened = ProvisionalChanges::default();
        plan_moves(&destination, root, nodes, replace, &reopened)?;

        let scratch = ScratchDir::new_in(root)?;
        let [staged, aside] = ["tree", "aside"].map(|name| {
            let path = scratch.path().join(name);
            files::create_private_directory(&path).and_then(|()| Directory::open(&path)).at(root)
        });
        let (root, staged, aside) = (root.to_owned(), staged?, aside?);
        let tree = Self { nodes, root, replace, destination, staged, aside, scratch, reopened, made };
        for node in nodes[1..].iter().filter(|node| node.directory_mode().is_some()) {
            tree.staged.create_directory(node.path()).at(&tree.final_path(node))?;
        }
        Ok(tree)
    }

    /// The directory in which the caller makes everything but the directories.
    pub fn staged(&self) -> &Directory {
        &self.staged
    }

    /// A place for the caller's own temporary files.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn final_path(&self, node: &N) -> PathBuf {
        self.root.join(node.path())
    }

    pub fn publish(self) -> Result<Published<'a, N>> {
        let nodes = self.nodes;
        let is_root_new = !self.made.is_empty();
        for (position, node) in nodes.iter().enumerate().filter(|&(position, _)| position > 0 || is_root_new) {
            let Some(mode) = node.directory_mode() else { continue };
            let base = if position == 0 { &self.destination } else { &self.staged };
            base.set_mode(node.path(), mode | OWNER_ACCESS).at(&self.final_path(node))?;
        }
        let moves = plan_moves(&self.destination, &self.root, nodes, self.replace, &self.reopened)?;
        uninterrupted(|| self.move_all(&moves).map(|()| self.made.keep()))?;
        let subtrees =
            if is_root_new { vec![nodes] } else { moves.into_iter().map(|step| &nodes[step.subtree]).collect() };
        Ok(Published { destination: self.destination, subtrees, _reopened: self.reopened })
    }

    fn move_all(&self, moves: &[SubtreeMove]) -> Result<()> {
        for (done, step) in moves.iter().enumerate() {
            let Err(error) = self.trade(step, &self.staged, &self.destination) else { continue };
            let failure = Err(error).at(&self.final_path(&self.nodes[step.subtree.start]));
            let undo = |step: &&SubtreeMove| self.trade(step, &self.destination, &self.staged).is_err();
            // A trade that stopped half way has left a file aside.
            let is_file_aside = self.aside.status(Path::new(ASIDE)).is_ok();
            if moves[..done].iter().rev().filter(undo).count() > 0 || is_file_aside {
                self.scratch.keep();
                return failure
                    .context(format!("some old files could not be put back from {}", quoted(self.scratch())));
            }
            return failure;
        }
        Ok(())
    }

    /// Moves a subtree from one directory to the other, and what is in its way in the opposite direction.
    fn trade(&self, step: &SubtreeMove, from: &Directory, to: &Directory) -> io::Result<()> {
        let (path, aside) = (self.nodes[step.subtree.start].path(), Path::new(ASIDE));
        if !step.is_occupied {
            return from.rename(path, to, path);
        }
        if from.exchange(path, to, path)? {
            return Ok(());
        }
        if self.aside.status(aside).is_ok() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        // A file keeps its name until the new one takes it. Only a directory cannot be renamed over a file.
        if from.status(path)?.is_directory || to.status(path)?.is_directory {
            to.rename(path, &self.aside, aside)?;
        } else {
            to.hard_link(path, &self.aside, aside)
                .or_else(|_| io::copy(&mut to.open_file(path)?, &mut self.aside.create_file(aside)?).map(drop))?;
        }
        let moved = from.rename(path, to, path);
        // Renaming a file over its own hard link would do nothing.
        let is_replaced = moved.is_ok() || to.status(path).is_ok();
        self.aside.rename(aside, if is_replaced { from } else { to }, path).and(moved)
    }
}

/// Refuses paths that differ only in case, on a system where they would name one file.
fn ensure_distinct(root: &Path, nodes: &[impl StagedNode]) -> Result<()> {
    let mut seen = HashMap::new();
    for (key, path) in nodes.iter().map_while(|node| Some((without_case(node.path())?, node.path()))) {
        if let Some(other) = seen.insert(key, path) {
            bail!(
                "{} and {} differ only in case, which this system ignores",
                quoted(&root.join(other)),
                quoted(&root.join(path))
            );
        }
    }
    Ok(())
}

/// The name of the one file that is set aside at a time.
const ASIDE: &str = "file";

/// Works out the renames that merge the tree into the directories that exist. If one of those is read-only in the
/// tree too, an earlier run most likely made it so, and it is made writable while files are replaced.
fn plan_moves(
    destination: &Directory,
    root: &Path,
    nodes: &[impl StagedNode],
    replace: bool,
    reopened: &ProvisionalChanges,
) -> Result<Vec<SubtreeMove>> {
    let (mut moves, mut next) = (Vec::new(), 0);
    while let Some(node) = nodes.get(next) {
        let path = root.join(node.path());
        let existing = match destination.status(node.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && next > 0 => None,
            other => Some(other.at(&path)?),
        };
        match (&existing, node.directory_mode()) {
            (Some(existing), Some(mode)) if existing.is_directory => {
                if replace && mode & OWNER_ACCESS != OWNER_ACCESS {
                    reopened.open_to_owner(destination, node.path(), existing.mode);
                }
                next += 1;
                continue;
            }
            (Some(existing), None) if existing.is_directory => {
                bail!("{}: a directory is in the way of this file", quoted(&path))
            }
            (Some(_), _) => ensure!(replace, "{}: already exists; --force replaces it", quoted(&path)),
            (None, _) => {}
        }
        let count = nodes[next..].iter().take_while(|other| other.path().starts_with(node.path())).count();
        moves.push(SubtreeMove { subtree: next..next + count, is_occupied: existing.is_some() });
        next += count;
    }
    Ok(moves)
}
