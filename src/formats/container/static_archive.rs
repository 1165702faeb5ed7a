//! Static archives. When members are replaced, their names, dates, order and the symbol index all stay.
//!
//! Each member has a 60-byte header with its size in decimal, and is padded to an even length. The index is the first
//! member: a big-endian count, then for each symbol the offset of its member's header.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use object::read::archive::{ArchiveFile, ArchiveKind};

use super::code::{DeviceCode, Replacement};
use super::found::{Container, Found, Opener, Room, Surroundings};
use crate::base::{Joined, Source};
use crate::formats::ar;
use crate::formats::edits::Edits;
use crate::formats::is_zero;

const HEADER_SIZE: usize = 60;
const SIZE_FIELD: Range<usize> = 48..58;
const FIRST_HEADER: usize = object::archive::MAGIC.len();

pub fn recognises(start: &[u8]) -> bool {
    start.starts_with(&object::archive::MAGIC)
}

pub fn is_thin(start: &[u8]) -> bool {
    start.starts_with(&object::archive::THIN_MAGIC)
}

struct StaticArchive<'a> {
    file: &'a [u8],
    members: Vec<Member<'a>>,
}

struct Member<'a> {
    name: &'a [u8],
    /// Its bytes in the archive.
    range: Range<usize>,
    /// Indices among the code of the whole archive.
    code: Range<usize>,
    container: Option<Box<dyn Container + 'a>>,
}

pub fn open(file: &[u8], open_member: Opener) -> Result<Found<'_>> {
    let (mut code, mut members) = (Vec::new(), Vec::new());
    for ar::Member { name, content } in ar::members(file)? {
        let (offset, bytes) = content.unwrap_or_default();
        let found = open_member(bytes).with_context(|| format!("member {}", name.escape_ascii()))?;
        let first = code.len();
        code.extend(found.code);
        for code in &mut code[first..] {
            code.member = Some(name);
            code.offset += offset;
        }
        let range = offset..offset + bytes.len();
        members.push(Member { name, range, code: first..code.len(), container: found.container });
    }
    if let Err(reason) = ensure_regular(file) {
        code.iter_mut().for_each(|code| code.pinned = Some(reason.to_string()));
    }
    Ok(Found::new(code, StaticArchive { file, members }))
}

impl Container for StaticArchive<'_> {
    fn room(&self) -> Room {
        Room::Flexible
    }

    fn replace<'s>(&'s self, code: &'s [DeviceCode], new: &mut [Option<Replacement<'s>>]) -> Result<Joined<'s>> {
        let mut replaced = Vec::new();
        for Member { name, range, code: indices, container } in &self.members {
            let new = &mut new[indices.clone()];
            let Some(container) = container.as_ref().filter(|_| new.iter().any(Option::is_some)) else { continue };
            let content = container.replace(&code[indices.clone()], new);
            replaced.push((range.clone(), content.with_context(|| format!("member {}", name.escape_ascii()))?));
        }
        rewrite(self.file, replaced)
    }

    fn add_surroundings(&self, surroundings: &mut Surroundings) -> Result<()> {
        surroundings.add("the symbol index differs", symbol_index(self.file)?, &[])?;
        self.members.iter().try_for_each(|Member { name, range, container, .. }| {
            let bytes = if container.is_none() { &self.file[range.clone()] } else { &[] };
            let complaint = format!("member {} differs", name.escape_ascii());
            surroundings.add(complaint, Surroundings::of(container.as_deref())?, &[bytes])
        })
    }
}

/// For each symbol, the number of the member that defines it.
fn symbol_index(file: &[u8]) -> Result<Vec<Option<usize>>> {
    let archive = ArchiveFile::parse(file)?;
    let starts: Vec<_> =
        ar::members(file)?.iter().map(|member| member.content.map_or(0, |(start, _)| start as u64)).collect();
    let symbols = archive.symbols()?.into_iter().flatten();
    symbols.map(|symbol| Ok(starts.binary_search(&archive.member(symbol?.offset())?.file_range().0).ok())).collect()
}

/// Fails unless [`rewrite`] can keep this archive's index right.
fn ensure_regular(file: &[u8]) -> Result<()> {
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
fn rewrite<'a>(file: &'a [u8], members: Vec<(Range<usize>, Joined<'a>)>) -> Result<Joined<'a>> {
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
