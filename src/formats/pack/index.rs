//! The list of an archive's files, which its first block holds.
//!
//! An entry has a depth and a single name, and follows its directory in sorted order. So no path can leave the tree,
//! pass through a link or occur twice: the format cannot say it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::streams::{Sources, Stream, Streams};
use super::wire::Put;

const MOST_ENTRIES: usize = 2_000_000;
/// Linux's own limit.
const LONGEST_PATH: usize = 4095;
const MOST_PATH_BYTES: usize = 256 << 20;

const SET_USER: u32 = 0o4000;
const SET_GROUP: u32 = 0o2000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Below the root, whose own path is empty.
    pub path: PathBuf,
    pub kind: Kind,
    /// The low twelve bits.
    pub mode: u32,
    /// Recorded only where the mode makes a program run as its user or group.
    pub owner: Option<(u32, u32)>,
    pub modified: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Directory,
    File {
        size: u64,
    },
    Symlink {
        target: PathBuf,
    },
    /// Another name for an earlier entry.
    HardLink {
        original: usize,
    },
    Fifo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time {
    pub seconds: i64,
    pub nanoseconds: u32,
}

impl Entry {
    pub fn records_owner(kind: &Kind, mode: u32) -> bool {
        matches!(kind, Kind::File { .. }) && mode & (SET_USER | SET_GROUP) != 0
    }

    /// The mode for a copy that has this owner. As with `cp -p`, a program never comes to run as somebody else.
    pub fn mode_for(&self, user: u32, group: u32) -> u32 {
        let lost = |differs: bool, bit: u32| if differs { bit } else { 0 };
        let dropped = self.owner.map_or(0, |owner| lost(owner.0 != user, SET_USER) | lost(owner.1 != group, SET_GROUP));
        self.mode & !dropped
    }

    /// The bytes of content that the archive holds for it.
    pub fn size(&self) -> u64 {
        if let Kind::File { size } = self.kind { size } else { 0 }
    }
}

/// `entries` start with the root and are in the order of a sorted, depth-first walk.
pub fn write(entries: &[Entry]) -> Result<Streams> {
    let (mut numbers, mut names) = (Vec::new(), Vec::new());
    let mut previous = Time::default();
    numbers.put_number(entries.len() as u64);
    for entry in entries {
        numbers.put_number(entry.path.components().count() as u64);
        names.put_terminated(entry.path.file_name().unwrap_or_default().as_bytes());
        match &entry.kind {
            Kind::Directory => numbers.push(0),
            Kind::File { size } => {
                numbers.push(1);
                numbers.put_number(*size);
            }
            Kind::Symlink { target } => {
                numbers.push(2);
                names.put_terminated(target.as_os_str().as_bytes());
            }
            Kind::HardLink { original } => {
                numbers.push(3);
                numbers.put_number(*original as u64);
            }
            Kind::Fifo => numbers.push(4),
        }
        numbers.put_number(entry.mode.into());
        if let Some((user, group)) = entry.owner {
            numbers.put_number(user.into());
            numbers.put_number(group.into());
        }
        numbers.put_step(previous.seconds as u64, entry.modified.seconds as u64);
        numbers.put_step(previous.nanoseconds.into(), entry.modified.nanoseconds.into());
        previous = entry.modified;
    }
    let mut streams = Streams::default();
    (streams[Stream::Layout], streams[Stream::Text]) = (numbers, names);
    // The reader's limits are the only statement of what an archive can hold.
    let read_back = read(streams.since(Default::default())).context("the tree does not fit an archive")?;
    ensure!(read_back == entries, "the tree changed while it was read");
    Ok(streams)
}

pub fn read(sources: Sources) -> Result<Vec<Entry>> {
    let (mut numbers, mut names) = (sources[Stream::Layout], sources[Stream::Text]);
    let mut entries: Vec<Entry> = Vec::new();
    // The last entry at each depth, down to the newest.
    let mut branch: Vec<usize> = Vec::new();
    let (mut path_bytes, mut content_bytes) = (0, 0_u64);
    for position in 0..numbers.count(MOST_ENTRIES, "files")? {
        let depth = numbers.count(branch.len(), "levels of directories")?;
        let path = place(&entries, &branch, depth, OsStr::from_bytes(names.terminated()?))?;
        let kind = match numbers.byte()? {
            0 => Kind::Directory,
            1 => Kind::File { size: numbers.number()? },
            2 => Kind::Symlink { target: OsStr::from_bytes(names.terminated()?).into() },
            3 => Kind::HardLink { original: numbers.number()?.try_into()? },
            4 => Kind::Fifo,
            other => bail!("unknown kind of file {other}"),
        };
        let mode = numbers.count(0o7777, "as a mode")? as u32;
        let owner = match Entry::records_owner(&kind, mode) {
            true => Some((numbers.number()?.try_into()?, numbers.number()?.try_into()?)),
            false => None,
        };
        let previous = entries.last().map(|entry| entry.modified).unwrap_or_default();
        let seconds = numbers.step(previous.seconds as u64)? as i64;
        let nanoseconds = numbers.step(previous.nanoseconds.into())?.try_into()?;
        ensure!(nanoseconds < 1_000_000_000, "a time is out of range");

        let entry = Entry { path, kind, mode, owner, modified: Time { seconds, nanoseconds } };
        check_link(&entry, &entries)?;
        path_bytes += entry.path.as_os_str().len();
        ensure!(path_bytes <= MOST_PATH_BYTES, "its paths come to more than the limit of {MOST_PATH_BYTES} bytes");
        content_bytes = content_bytes.checked_add(entry.size()).context("its sizes do not fit in 64 bits")?;
        entries.push(entry);
        branch.truncate(depth);
        branch.push(position);
    }
    ensure!(entries.first().is_some_and(|root| root.kind == Kind::Directory), "its root is no directory");
    Ok(entries)
}

/// The path of a new entry.
fn place(entries: &[Entry], branch: &[usize], depth: usize, name: &OsStr) -> Result<PathBuf> {
    if depth == 0 {
        ensure!(entries.is_empty() && name.is_empty(), "it has more than one root");
        return Ok(PathBuf::new());
    }
    let is_one_name = !matches!(name.as_bytes(), b"" | b"." | b"..") && !name.as_bytes().contains(&b'/');
    ensure!(is_one_name, "{name:.100?} is not the name of a file");
    let parent = &entries[branch[depth - 1]];
    ensure!(parent.kind == Kind::Directory, "{:?} has files below it but is no directory", parent.path);
    let length = parent.path.as_os_str().len() + name.len();
    ensure!(length < LONGEST_PATH, "a path is longer than the limit of {LONGEST_PATH} bytes");
    let sibling = branch.get(depth).and_then(|&sibling| entries[sibling].path.file_name());
    ensure!(sibling.is_none_or(|sibling| sibling < name), "{name:?} is repeated or out of order");
    Ok(parent.path.join(name))
}

fn check_link(entry: &Entry, earlier: &[Entry]) -> Result<()> {
    let is_sound = match &entry.kind {
        Kind::Symlink { target } => (1..=LONGEST_PATH).contains(&target.as_os_str().len()),
        Kind::HardLink { original } => earlier
            .get(*original)
            .is_some_and(|original| !matches!(original.kind, Kind::Directory | Kind::HardLink { .. })),
        _ => true,
    };
    ensure!(is_sound, "the link {:?} has no valid target", entry.path);
    Ok(())
}
