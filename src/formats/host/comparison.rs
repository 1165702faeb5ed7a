//! Checking, from the bytes alone, that a rewrite changed nothing but device code and what points to it.

use anyhow::{Result, ensure};
use object::elf;

use super::elf::{Elf, Section};
use super::region::{Region, Role};
use super::{DeviceCode, Holder, header_room};
use crate::formats::archive;
use crate::io::{STEP, release};

impl DeviceCode<'_> {
    /// Fails unless everything around the pieces is as in `old`. The pieces themselves are the caller's to compare.
    pub fn ensure_same_surroundings(&self, old: &DeviceCode) -> Result<()> {
        ensure!(self.pieces.len() == old.pieces.len(), "the number of bundles differs");
        compare(&old.holder, &self.holder)
    }
}

fn compare(old: &Holder, new: &Holder) -> Result<()> {
    match (old, new) {
        (Holder::Loose(_), Holder::Loose(_)) => Ok(()),
        (Holder::Host(old, old_regions), Holder::Host(new, new_regions)) => {
            compare_links(old_regions, new_regions)?;
            compare_sections(old, old_regions, new)
        }
        (Holder::Archive(old_file, old), Holder::Archive(new_file, new)) => {
            ensure!(old.len() == new.len(), "the number of members differs");
            ensure!(archive_index(old_file)? == archive_index(new_file)?, "the symbol index differs");
            old.iter().zip(new).try_for_each(|(old, new)| {
                let is_intact = !matches!(old.holder, Holder::Nothing) || same_bytes(old.bytes, new.bytes);
                ensure!(old.name == new.name && is_intact, "member {} differs", old.name.escape_ascii());
                compare(&old.holder, &new.holder)
            })
        }
        (Holder::Nothing, Holder::Nothing) => Ok(()),
        _ => anyhow::bail!("it is another kind of file"),
    }
}

/// For each symbol, the number of the member that defines it.
fn archive_index(file: &[u8]) -> Result<Vec<Option<usize>>> {
    let archive = object::read::archive::ArchiveFile::parse(file)?;
    let starts: Vec<_> =
        archive::members(file)?.iter().map(|member| member.content.map_or(0, |(start, _)| start as u64)).collect();
    let symbols = archive.symbols()?.into_iter().flatten();
    symbols.map(|symbol| Ok(starts.binary_search(&archive.member(symbol?.offset())?.file_range().0).ok())).collect()
}

fn compare_links(old: &[Region], new: &[Region]) -> Result<()> {
    let links = |region: &Region| {
        let links = region.links.iter().map(|link| (link.piece, std::mem::discriminant(&link.role)));
        (region.section, links.collect::<Vec<_>>())
    };
    ensure!(old.iter().map(links).eq(new.iter().map(links)), "the pointers to its device code differ");
    let named = |region: &Region| Vec::from_iter(region.symbols.iter().map(|&(_, piece)| piece));
    ensure!(old.iter().map(named).eq(new.iter().map(named)), "the symbols of its device code differ");
    Ok(())
}

fn compare_sections(old: &Elf, regions: &[Region], new: &Elf) -> Result<()> {
    ensure!(old.sections.len() == new.sections.len(), "the number of sections differs");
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
    changeable.dedup();

    for (index, (before, after)) in old.sections.iter().zip(&new.sections).enumerate() {
        let rights = |elf: &Elf, section| elf.segment_of(section).map(|segment| elf.segments[segment].flags);
        let is_loaded = before.is_in_file() && before.has_flag(elf::SHF_ALLOC) && !regions.is_empty();
        let stays = before.address == after.address && (!is_loaded || rights(old, before) == rights(new, after));
        let is_region = regions.iter().any(|region| region.section == index);
        let same_content = || {
            let inside = &changeable[changeable.partition_point(|range| range.start < before.offset)..];
            let inside = inside.iter().take_while(|range| range.end <= before.range().end);
            let (old, new) = (old.bytes(before), new.bytes(after));
            let mut start = 0;
            for skipped in inside.map(|range| range.start - before.offset..range.end - before.offset) {
                let kept = start.min(skipped.start)..skipped.start;
                if !same_bytes(&old[kept.clone()], &new[kept]) {
                    return false;
                }
                start = start.max(skipped.end);
            }
            same_bytes(&old[start..], &new[start..])
        };
        ensure!(
            (before.name, before.kind) == (after.name, after.kind)
                && (stays || is_region || header_room::may_move(before))
                && (is_region || before.size == after.size && (holds_addresses(before) || same_content())),
            "section {} differs",
            before.display_name()
        );
    }
    Ok(())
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
