//! Makes an archive's members in the directory that is unpacked into, with their modes and times.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::archive::{Member, MemberKind};
use crate::io::AtPath;
use crate::sys::directory::Directory;
use crate::tree::{Published, StagedNode, StagedTree};

pub type UnpackedTree<'a> = StagedTree<'a, Member>;

impl StagedNode for Member {
    fn path(&self) -> &Path {
        &self.path
    }

    fn directory_mode(&self) -> Option<u32> {
        (self.kind == MemberKind::Directory).then_some(self.mode)
    }
}

/// What an archive has added to a directory. Its directories stay writable until they are closed.
pub struct Unpacked<'a> {
    root: PathBuf,
    published: Published<'a, Member>,
}

impl<'a> Unpacked<'a> {
    /// Adds the members that have no content, and moves the tree into place.
    pub(super) fn publish(destination: UnpackedTree<'a>, root: &Path, members: &[Member]) -> Result<Self> {
        for member in members {
            complete(destination.staged(), member, members).at(&destination.final_path(member))?;
        }
        Ok(Self { root: root.to_owned(), published: destination.publish()? })
    }

    /// The paths of files, and of directories that hold nothing but the archive's files.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.published.subtrees.iter().map(|subtree| self.root.join(&subtree[0].path))
    }

    /// Restores the times of rewritten files, so that an install can be reproduced.
    pub fn restore_file_times(&self) -> Result<()> {
        self.set_attributes_of(|kind| matches!(kind, MemberKind::File { .. }))
    }

    /// Returns the new directories their modes and times, which must come after every change within them.
    pub fn close_directories(self) -> Result<()> {
        self.set_attributes_of(|kind| *kind == MemberKind::Directory)
    }

    fn set_attributes_of(&self, is_wanted: impl Fn(&MemberKind) -> bool) -> Result<()> {
        let members = self.published.subtrees.iter().copied().flatten().rev();
        for member in members.filter(|member| is_wanted(&member.kind)) {
            set_attributes(&self.published.destination, member).at(&self.root.join(&member.path))?;
        }
        Ok(())
    }
}

fn complete(staged: &Directory, member: &Member, members: &[Member]) -> io::Result<()> {
    let path = &member.path;
    match &member.kind {
        MemberKind::Directory => return Ok(()),
        MemberKind::HardLink { original } => return staged.hard_link(&members[*original].path, staged, path),
        MemberKind::File { size: 0 } => drop(staged.create_file(path)?),
        MemberKind::File { .. } => {}
        MemberKind::Symlink { target } => staged.symlink(target, path)?,
        MemberKind::Fifo => staged.create_named_pipe(path)?,
    }
    set_attributes(staged, member)
}

fn set_attributes(root: &Directory, member: &Member) -> io::Result<()> {
    root.set_modified(&member.path, member.modified.seconds, member.modified.nanoseconds)?;
    let mode = match (&member.kind, member.owner) {
        (MemberKind::Symlink { .. }, _) => return Ok(()),
        (_, Some(_)) => root.status(&member.path).map(|made| member.mode_for(made.owner.0, made.owner.1))?,
        (_, None) => member.mode,
    };
    root.set_mode(&member.path, mode)
}
