//! Reads a directory tree into an archive's entries.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use walkdir::WalkDir;

use crate::formats::pack::{Entry, Kind, Time};
use crate::io::{AtPath, Stamp, identity, quoted};

/// Leaves out the file `archive`, which may lie in the tree. No time is later than `latest`. Each entry has
/// a stamp.
pub fn scan(root: &Path, archive: Option<&Metadata>, latest: Option<Time>) -> Result<(Vec<Entry>, Vec<Stamp>)> {
    let root_metadata = fs::metadata(root).at(root)?;
    ensure!(root_metadata.is_dir(), "{}: not a directory", quoted(root));
    let archive = archive.filter(|archive| archive.is_file()).map(identity);
    let mut entries = vec![entry(Path::new(""), Kind::Directory, &root_metadata, latest)];
    let mut stamps = vec![Stamp::of(&root_metadata)];
    let mut first_names = HashMap::new();
    for found in WalkDir::new(root).min_depth(1).sort_by_file_name() {
        let path = found.or_else(|error| {
            let path = error.path().unwrap_or(root).to_owned();
            Err(error.into_io_error().map_or_else(|| anyhow!("a loop of directories"), Into::into)).at(&path)
        })?;
        let path = path.path();
        let metadata = fs::symlink_metadata(path).at(path)?;
        if Some(identity(&metadata)) == archive {
            continue;
        }
        let has_other_names = !metadata.is_dir() && metadata.nlink() > 1;
        let first = has_other_names.then(|| *first_names.entry(identity(&metadata)).or_insert(entries.len()));
        let kind = match first {
            Some(original) if original < entries.len() => Kind::HardLink { original },
            _ => kind_of(path, &metadata).at(path)?,
        };
        entries.push(entry(path.strip_prefix(root)?, kind, &metadata, latest));
        stamps.push(Stamp::of(&metadata));
    }
    Ok((entries, stamps))
}

fn kind_of(path: &Path, metadata: &Metadata) -> Result<Kind> {
    Ok(match metadata.file_type() {
        kind if kind.is_dir() => Kind::Directory,
        kind if kind.is_file() => Kind::File { size: metadata.len() },
        kind if kind.is_symlink() => Kind::Symlink { target: fs::read_link(path)? },
        kind if kind.is_fifo() => Kind::Fifo,
        _ => bail!("an archive cannot hold a socket or a device"),
    })
}

fn entry(path: &Path, kind: Kind, metadata: &Metadata, latest: Option<Time>) -> Entry {
    let mode = metadata.mode() & 0o7777;
    let owner = Entry::records_owner(&kind, mode).then(|| (metadata.uid(), metadata.gid()));
    let modified = Time { seconds: metadata.mtime(), nanoseconds: metadata.mtime_nsec() as u32 };
    Entry { path: path.to_owned(), kind, mode, owner, modified: latest.map_or(modified, |latest| latest.min(modified)) }
}
