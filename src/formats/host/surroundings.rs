//! Checking, from the bytes alone, that a rewrite changed nothing but device code and what points to it.

use std::hash::Hash;
use std::ops::Range;

use anyhow::{Result, ensure};
use object::elf;
use xxhash_rust::xxh3::Xxh3;

use super::region::{Region, Role};
use super::{DeviceCode, Holder};
use crate::formats::archive;
use crate::formats::elf::{Elf, OLD_LAYOUT_SECTION, Section, may_move};
use crate::io::{STEP, release};

/// What a rewrite must not change, as a digest for each part, beside what an error says if it does.
#[derive(Default)]
pub struct Surroundings(Vec<(String, u64)>);

impl Surroundings {
    pub fn add(&mut self, complaint: String, facts: impl Hash, content: &[&[u8]]) {
        let mut hasher = Xxh3::new();
        facts.hash(&mut hasher);
        for chunk in content.iter().flat_map(|bytes| bytes.chunks(STEP)) {
            hasher.update(chunk);
            release(chunk);
        }
        self.0.push((complaint, hasher.digest()));
    }
}

impl DeviceCode<'_> {
    /// Fails unless everything around the pieces is as in `old`. The pieces themselves are the caller's to compare.
    pub fn ensure_same_surroundings(&self, old: &DeviceCode) -> Result<()> {
        ensure!(self.pieces.len() == old.pieces.len(), "the number of bundles differs");
        let (Surroundings(old), Surroundings(new)) = (surroundings(&old.holder)?, surroundings(&self.holder)?);
        ensure!(old.len() == new.len(), "the number of its parts differs");
        old.iter().zip(new).try_for_each(|(old, new)| Ok(ensure!(*old == new, "{}", old.0)))
    }
}

fn surroundings(holder: &Holder) -> Result<Surroundings> {
    let mut all = Surroundings::default();
    match holder {
        Holder::Nothing | Holder::Loose(_) => {}
        Holder::Host(elf, regions) => {
            add_links(regions, &mut all);
            add_sections(elf, regions, &mut all);
        }
        Holder::Archive(file, members) => {
            all.add("the symbol index differs".to_owned(), archive_index(file)?, &[]);
            for member in members {
                let bytes = if matches!(member.holder, Holder::Nothing) { member.bytes } else { &[] };
                let complaint = format!("member {} differs", member.name.escape_ascii());
                all.add(complaint, surroundings(&member.holder)?.0, &[bytes]);
            }
        }
    }
    Ok(all)
}

/// For each symbol, the number of the member that defines it.
fn archive_index(file: &[u8]) -> Result<Vec<Option<usize>>> {
    let archive = object::read::archive::ArchiveFile::parse(file)?;
    let starts: Vec<_> =
        archive::members(file)?.iter().map(|member| member.content.map_or(0, |(start, _)| start as u64)).collect();
    let symbols = archive.symbols()?.into_iter().flatten();
    symbols.map(|symbol| Ok(starts.binary_search(&archive.member(symbol?.offset())?.file_range().0).ok())).collect()
}

fn add_links(regions: &[Region], all: &mut Surroundings) {
    for region in regions {
        let links = Vec::from_iter(region.links.iter().map(|link| (link.piece, std::mem::discriminant(&link.role))));
        all.add("the pointers to its device code differ".to_owned(), links, &[]);
        let named = Vec::from_iter(region.symbols.iter().map(|&(_, named)| named));
        all.add("the symbols of its device code differ".to_owned(), named, &[]);
    }
}

fn add_sections(elf: &Elf, regions: &[Region], all: &mut Surroundings) {
    let mut changeable = Vec::new();
    for link in regions.iter().flat_map(|region| &region.links) {
        changeable.push(link.pointer.slot..link.pointer.slot + 8);
        match link.role {
            Role::Registration { format_field: Some(field) } => changeable.push(field..field + 1),
            Role::Listing { size_field } => changeable.push(size_field..size_field + 8),
            _ => {}
        }
    }
    changeable.sort_by_key(|range| range.start);

    let is_compared =
        |&(index, section): &(usize, &Section)| index != elf.names && section.name != OLD_LAYOUT_SECTION.as_bytes();
    let mut sections = Vec::from_iter(elf.sections.iter().enumerate().skip(1).filter(is_compared));
    // A table that moves in a linked file also moves in the list of sections.
    sections.sort_by_key(|(_, section)| (may_move(section) && !elf.is_relocatable()).then_some(section.name));
    for (index, section) in sections {
        let is_region = regions.iter().any(|region| region.section == index);
        let is_loaded = section.is_in_file() && section.has_flag(elf::SHF_ALLOC) && !regions.is_empty();
        let rights = elf.segment_of(section).filter(|_| is_loaded).map(|segment| elf.segments[segment].flags);
        let place = (!is_region && !may_move(section)).then_some((section.address, rights));
        let mut content = Vec::new();
        if !is_region && !holds_addresses(section) {
            let Range { mut start, end } = section.range();
            let inside = changeable[changeable.partition_point(|range| range.start < start)..].iter();
            for skipped in inside.take_while(|range| range.end <= end) {
                content.push(&elf.file[start.min(skipped.start)..skipped.start]);
                start = start.max(skipped.end);
            }
            content.push(&elf.file[start..end]);
        }
        let facts = (section.kind, place, (!is_region).then_some(section.size));
        all.add(format!("section {} differs", section.display_name()), facts, &content);
    }
}

/// These tables were read again to find the new file's pointers.
fn holds_addresses(section: &Section) -> bool {
    [elf::SHT_RELA, elf::SHT_SYMTAB, elf::SHT_DYNSYM, elf::SHT_DYNAMIC].contains(&section.kind)
}

/// Compares without keeping mapped pages in memory.
pub fn same_bytes(old: &[u8], new: &[u8]) -> bool {
    old.len() == new.len()
        && old.chunks(STEP).zip(new.chunks(STEP)).all(|(old, new)| {
            let is_same = old == new;
            [old, new].into_iter().for_each(release);
            is_same
        })
}
