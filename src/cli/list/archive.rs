//! What `list` shows of an archive.

use std::fmt::{self, Write};
use std::path::Path;

use serde_json::{Value, json};

use crate::archive::{Member, MemberKind};
use crate::cli::pack::{contents, json_contents};
use crate::cli::phrases::printable;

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

/// A line for each file, then their total.
pub fn write(out: &mut impl Write, archive: &Path, members: &[Member], only_total: bool) -> fmt::Result {
    for member in members.iter().skip(1).filter(|_| !only_total) {
        let size =
            if let MemberKind::File { size } = member.kind { size.to_string() } else { type_name(member).to_owned() };
        let target = link_target(member, members).map(|target| format!(" -> {}", printable(target.display())));
        writeln!(
            out,
            "{:04o}  {size:>12}  {}{}",
            member.mode,
            printable(member.path.display()),
            target.unwrap_or_default()
        )?;
    }
    writeln!(out, "{}: an archive of {}", printable(archive.display()), contents(members))
}

/// An object for each file.
pub fn json_rows(archive: &Path, members: &[Member]) -> impl Iterator<Item = Value> {
    members.iter().skip(1).map(move |member| {
        json!({
            "archive": archive.to_string_lossy(),
            "file": member.path.to_string_lossy(),
            "type": type_name(member),
            "size": member.size(),
            "mode": member.mode,
            "modified": member.modified.seconds,
            "link": link_target(member, members).map(Path::to_string_lossy),
        })
    })
}

pub fn json_total(archive: &Path, members: &[Member]) -> Value {
    json!({"archive": archive.to_string_lossy(), "totals": json_contents(members)})
}
