//! What `list` shows of an archive.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::archive::{Member, MemberKind};
use crate::cli::pack::contents;
use crate::cli::report::printable;
use crate::jobs::pack;

fn type_name(member: &Member) -> &'static str {
    match member.kind {
        MemberKind::Directory => "directory",
        MemberKind::File { .. } => "file",
        MemberKind::Symlink { .. } => "symlink",
        MemberKind::HardLink { .. } => "hardlink",
        MemberKind::Fifo => "fifo",
    }
}

fn link_target<'a>(member: &'a Member, members: &'a [Member]) -> Option<&'a Path> {
    match &member.kind {
        MemberKind::Symlink { target } => Some(target),
        MemberKind::HardLink { original } => Some(&members[*original].path),
        _ => None,
    }
}

/// A line for each file, then their total. `archive` may be `-`.
pub fn list(archive: &Path, only_total: bool, out: &mut impl Write) -> Result<()> {
    let members = pack::list(archive)?;
    for member in members.iter().skip(1).filter(|_| !only_total) {
        let size =
            if let MemberKind::File { size } = member.kind { size.to_string() } else { type_name(member).to_owned() };
        let target = link_target(member, &members).map(|target| format!(" -> {}", printable(target.display())));
        writeln!(
            out,
            "{:04o}  {size:>12}  {}{}",
            member.mode,
            printable(member.path.display()),
            target.unwrap_or_default()
        )?;
    }
    Ok(writeln!(out, "{}: an archive of {}", printable(archive.display()), contents(&members))?)
}

/// An object for each file.
pub fn json_rows(archive: &Path) -> Result<impl Iterator<Item = Value>> {
    let members = pack::list(archive)?;
    Ok((1..members.len()).map(move |index| {
        let member = &members[index];
        json!({
            "archive": archive.to_string_lossy(),
            "file": member.path.to_string_lossy(),
            "type": type_name(member),
            "size": member.size(),
            "mode": member.mode,
            "modified": member.modified.seconds,
            "link": link_target(member, &members).map(Path::to_string_lossy),
        })
    }))
}
