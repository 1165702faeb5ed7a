//! Replacing members of a static archive. Names, dates, order and the symbol index all stay.
//!
//! Each member has a 60-byte header with its size in decimal, and is padded to an even length. The index is the first
//! member: a big-endian count, then for each symbol the offset of its member's header.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use object::read::archive::{ArchiveFile, ArchiveKind};

use crate::formats::edits::Edits;
use crate::formats::is_zero;
use crate::io::{Joined, Source};

const HEADER_SIZE: usize = 60;
const SIZE_FIELD: Range<usize> = 48..58;
const FIRST_HEADER: usize = object::archive::MAGIC.len();

/// Fails unless [`rewrite`] can keep this archive's index right.
pub fn ensure_regular(file: &[u8]) -> Result<()> {
    match ArchiveFile::parse(file)?.kind() {
        ArchiveKind::Gnu | ArchiveKind::Gnu64 => Ok(()),
        // With no index and no long name, only the first name's form tells GNU from BSD.
        ArchiveKind::Unknown
            if file[FIRST_HEADER..].get(..16).is_some_and(|name| name.trim_ascii_end().ends_with(b"/")) =>
        {
            Ok(())
        }
        _ => bail!("only archives in GNU's format are rewritten"),
    }
}

/// `members` are the places of members' contents, in order, with what replaces each.
pub fn rewrite<'a>(file: &'a [u8], members: Vec<(Range<usize>, Joined<'a>)>) -> Result<Joined<'a>> {
    let mut edits = Edits::new(file);
    // After each replaced member: its old header's offset, and how far everything later has moved.
    let mut shifts = vec![(0, 0)];
    let mut shift = 0;
    for (range, mut content) in members {
        let header = range.start - HEADER_SIZE;
        ensure!(file[..range.start].ends_with(&object::archive::TERMINATOR), "a member has a name in BSD's format");
        let size = format!("{:<1$}", content.size(), SIZE_FIELD.len());
        ensure!(size.len() == SIZE_FIELD.len(), "a member would be too large for an archive");
        edits.overwrite(header + SIZE_FIELD.start, size.as_bytes());
        if content.size() % 2 == 1 {
            content.push(&b"\n"[..]);
        }
        let padded = range.start..range.end.next_multiple_of(2).min(file.len());
        shift += content.size() as i64 - padded.len() as i64;
        shifts.push((header as u64, shift));
        edits.replace(padded, content);
    }

    let width = match file[FIRST_HEADER..][..16].trim_ascii_end() {
        b"/" => 4,
        b"/SYM64/" => 8,
        _ => return edits.finish(),
    };
    let start = FIRST_HEADER + HEADER_SIZE;
    let mut numbers =
        file[start..].chunks_exact(width).map(|bytes| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)));
    let count = numbers.next().context("the symbol index is cut short")?;
    let mut index = Vec::new();
    for offset in numbers.take(count as usize) {
        let (_, shift) = shifts[shifts.partition_point(|&(header, _)| header < offset).saturating_sub(1)];
        let moved = offset.wrapping_add_signed(shift).to_be_bytes();
        let (high, low) = moved.split_at(8 - width);
        ensure!(is_zero(high), "the archive would outgrow its symbol index");
        index.extend(low);
    }
    edits.overwrite(start + width, &index);
    edits.finish()
}
