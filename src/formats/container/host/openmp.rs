//! Finding the tables of an OpenMP program's images in an ELF file.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Result, ensure};
use object::elf::{ET_EXEC, SHF_ALLOC};

use crate::formats::container::code::DeviceCode;
use crate::formats::container::image_table::ImageTables;
use crate::formats::elf::Elf;
use crate::formats::elf::pointers::{self, Pointer, References};

/// Each one costs a pass over the relocations, and a real file has its records in one.
const MOST_SECTIONS_OF_RECORDS: usize = 16;

#[derive(Default)]
pub struct Registration<'a> {
    pub tables: ImageTables,
    /// Those of the tables' records.
    pub pointers: Vec<Pointer<'a>>,
}

/// For a section of offload binaries. Takes the pointers that it accounts for out of `references`.
pub fn registration<'a>(
    elf: &Elf,
    index: usize,
    pieces: &[DeviceCode],
    references: &mut References<'a>,
) -> Result<Registration<'a>> {
    let section = &elf.sections[index];
    if !section.has_flag(SHF_ALLOC) {
        ensure!(elf.is_relocatable(), "section {} is not loaded, and the file is linked", section.display_name());
        return Ok(Registration::default());
    }
    let targets = HashMap::from_iter(references.pointers.iter().map(|pointer| (pointer.slot, pointer.target)));
    let pairs = BTreeSet::from_iter(targets.keys().copied().filter(|slot| targets.contains_key(&(slot + 8))));
    let holders = elf.sections.iter().enumerate().filter(|(_, holder)| pairs.range(holder.range()).next().is_some());
    let mut referrers = Vec::new();
    for (index, holder) in holders.take(MOST_SECTIONS_OF_RECORDS) {
        let found = pointers::find(elf, index)?.pointers.into_iter().filter(|pointer| pointer.target < holder.size);
        referrers.extend(found.map(|pointer| (pointer.slot, holder.offset + pointer.target)));
        if elf.header.kind == ET_EXEC {
            // That search leaves out the words of the section itself, which is where the descriptor is.
            let record_at = |slot| (elf.word(slot)? as usize).checked_sub(holder.address)?.checked_add(holder.offset);
            let words = holder.range().step_by(8).filter_map(|slot| Some((slot, record_at(slot)?)));
            referrers.extend(words.filter(|(_, record)| pairs.contains(record)));
        }
    }
    let tables = ImageTables::find(elf.file, section.offset, pieces, &targets, referrers.into_iter())?;
    let slots = HashSet::<usize>::from_iter(tables.slots());
    let pointers = references.pointers.extract_if(.., |pointer| slots.contains(&pointer.slot)).collect();
    Ok(Registration { tables, pointers })
}
