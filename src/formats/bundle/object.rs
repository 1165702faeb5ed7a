//! The object layout: the host's ELF or COFF object with one more section for each entry.
//!
//! A section is named `__CLANG_OFFLOAD_BUNDLE__` and the ID, and is marked for the linker to exclude.
//! The host's own section holds one zero byte, which stands for the object without these sections.

use std::collections::HashSet;

use anyhow::{Context, Result};
use object::elf::{ELFMAG, SHF_ALLOC, SHF_EXCLUDE};

use super::entry::{Entry, MAGIC, stored_id};
use crate::base::Joined;
use crate::formats::coff::{self, Coff};
use crate::formats::elf::{Elf, EmptySections, Revision, Section};
use crate::formats::entry_id::EntryId;

const MALFORMED_ELF: &str = "truncated or malformed ELF object";
const MALFORMED_COFF: &str = "truncated or malformed COFF object";

pub fn is_object(data: &[u8]) -> bool {
    data.starts_with(&ELFMAG) || coff::is_object(data)
}

/// The entries in file order.
pub fn read(data: &[u8]) -> Result<Vec<Entry<'_>>> {
    let sections: Vec<_> = if coff::is_object(data) {
        let file = Coff::parse(data).context(MALFORMED_COFF)?;
        file.sections.iter().map(|section| (section.name, section.bytes)).collect()
    } else {
        let file = Elf::parse(data).context(MALFORMED_ELF)?;
        file.sections.iter().map(|section| (section.name, file.bytes(section))).collect()
    };
    let ids = sections.into_iter().filter_map(|(name, bytes)| Some((name.strip_prefix(MAGIC.as_bytes())?, bytes)));
    ids.map(|(id, payload)| Ok(Entry { id: stored_id(id)?, payload })).collect()
}

/// Whether this entry stands for the object that holds it. `ld -r` joins the zero bytes of several.
pub fn is_placeholder(entry: &Entry) -> bool {
    EntryId::parse(entry.id).is_host() && entry.payload.iter().all(|&byte| byte == 0)
}

/// The `host` object with a section for each entry. Sections that it had for the same IDs are replaced.
pub fn bundle<'a>(host: &'a [u8], entries: &[(&EntryId, &'a [u8])]) -> Result<Joined<'a>> {
    let new_ids: HashSet<&EntryId> = entries.iter().map(|&(id, _)| id).collect();
    let has_new_host = new_ids.iter().any(|id| id.is_host());
    let is_replaced = |old: EntryId| new_ids.contains(&old) || (has_new_host && old.is_host());
    let added =
        entries.iter().map(|&(id, payload)| (format!("{MAGIC}{id}"), if id.is_host() { &[0] } else { payload }));
    with_entries(host, is_replaced, added.collect())
}

/// The object without its entries.
pub fn host(data: &[u8]) -> Result<Joined<'_>> {
    with_entries(data, |_| true, Vec::new())
}

fn with_entries<'a>(
    object: &'a [u8],
    is_removed: impl Fn(EntryId) -> bool,
    added: Vec<(String, &'a [u8])>,
) -> Result<Joined<'a>> {
    if !coff::is_object(object) {
        return elf_with_entries(object, is_removed, added).context(MALFORMED_ELF);
    }
    let is_removed = |section: &coff::CoffSection| entry_id(section.name, section.is_loaded()).is_some_and(&is_removed);
    coff::with_sections(&Coff::parse(object).context(MALFORMED_COFF)?, is_removed, &added)
}

fn elf_with_entries<'a>(
    object: &'a [u8],
    is_removed: impl Fn(EntryId) -> bool,
    added: Vec<(String, &'a [u8])>,
) -> Result<Joined<'a>> {
    let elf = Elf::parse(object)?;
    let mut revision = Revision::of(&elf);
    let id_of = |section: &Section| entry_id(section.name, section.has_flag(SHF_ALLOC));
    let (removed, kept): (Vec<_>, Vec<_>) = (0..elf.sections.len())
        .partition(|&index| index != elf.names_index && id_of(&elf.sections[index]).is_some_and(&is_removed));
    let kept_names: HashSet<usize> = kept.iter().map(|&index| elf.sections[index].name_offset).collect();
    let names = revision.names_mut()?;
    for offset in removed.iter().map(|&index| elf.sections[index].name_offset) {
        // Only the magic is erased, and not where it ends a longer name, since string tables share tails.
        if offset > 0 && names[offset - 1] == 0 && !kept_names.contains(&offset) {
            names[offset..offset + MAGIC.len()].fill(0);
        }
    }
    if !removed.is_empty() {
        revision.reorder(kept)?;
    }
    for (name, payload) in added {
        revision.add(&name, SHF_EXCLUDE, 1, payload)?;
    }
    let fixed_end = elf.segments_end();
    let moving = revision.in_file_order(|index, section| {
        (index == elf.names_index || section.offset >= fixed_end)
            && (fixed_end == elf.header.size || !section.has_flag(SHF_ALLOC))
    });
    revision.finish(fixed_end, &moving, EmptySections::Aligned)
}

/// A loaded section of such a name is a SYCL image, which the host's code points at.
fn entry_id(name: &[u8], is_loaded: bool) -> Option<EntryId> {
    let id = name.strip_prefix(MAGIC.as_bytes()).filter(|_| !is_loaded)?;
    Some(EntryId::parse(&String::from_utf8_lossy(id)))
}
