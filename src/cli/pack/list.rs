//! What `list` shows of an archive.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::contents;
use crate::cli::shrink::printable;
use crate::formats::pack::{Entry, Kind};
use crate::jobs::pack;

fn type_name(entry: &Entry) -> &'static str {
    match entry.kind {
        Kind::Directory => "directory",
        Kind::File { .. } => "file",
        Kind::Symlink { .. } => "symlink",
        Kind::HardLink { .. } => "hardlink",
        Kind::Fifo => "fifo",
    }
}

fn link_target<'a>(entry: &'a Entry, entries: &'a [Entry]) -> Option<&'a Path> {
    match &entry.kind {
        Kind::Symlink { target } => Some(target),
        Kind::HardLink { original } => Some(&entries[*original].path),
        _ => None,
    }
}

/// A line for each file, then their total. `archive` may be `-`.
pub fn list(archive: &Path, only_total: bool, out: &mut impl Write) -> Result<()> {
    let entries = pack::list(archive)?;
    for entry in entries.iter().skip(1).filter(|_| !only_total) {
        let size = if let Kind::File { size } = entry.kind { size.to_string() } else { type_name(entry).to_owned() };
        let target = link_target(entry, &entries).map(|target| format!(" -> {}", printable(target.display())));
        writeln!(
            out,
            "{:04o}  {size:>12}  {}{}",
            entry.mode,
            printable(entry.path.display()),
            target.unwrap_or_default()
        )?;
    }
    Ok(writeln!(out, "{}: an archive of {}", printable(archive.display()), contents(&entries))?)
}

/// An object for each file.
pub fn json_rows(archive: &Path) -> Result<impl Iterator<Item = Value>> {
    let entries = pack::list(archive)?;
    Ok((1..entries.len()).map(move |index| {
        let entry = &entries[index];
        json!({
            "archive": archive.to_string_lossy(),
            "file": entry.path.to_string_lossy(),
            "type": type_name(entry),
            "size": entry.size(),
            "mode": entry.mode,
            "modified": entry.modified.seconds,
            "link": link_target(entry, &entries).map(Path::to_string_lossy),
        })
    }))
}
