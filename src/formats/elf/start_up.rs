//! The address of the first code of a linked x86-64 file that runs, which can be replaced to run other code before.
//!
//! | File                         | The address is          | Because                                                   |
//! |------------------------------|-------------------------|-----------------------------------------------------------|
//! | program                      | the entry point         | one that was linked before glibc 2.34 ignores `DT_INIT`   |
//! | library                      | `DT_INIT`               | the loader calls it before the constructors               |
//! | both, or without `DT_INIT`   | the first constructor's | every way of starting reads that array                    |

use std::mem::offset_of;

use anyhow::{Context, Result, ensure};
use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64, Rela64};

use super::file::Elf;
use crate::formats::edits::Edits;

/// The two markers that `.ctors` has when it lists nothing.
const EMPTY_CTORS_SIZE: usize = 16;

pub struct FirstCode {
    pub address: usize,
    /// The offsets of the words in the file that hold the address.
    fields: Vec<usize>,
}

impl FirstCode {
    pub fn find(elf: &Elf) -> Result<Self> {
        let entries = elf.dynamic_entries()?;
        // If a tag is repeated, the loader uses its last entry.
        let entry = |tag| entries.iter().rfind(|(_, entry)| entry.d_tag.get(LE) == tag);
        let value = |tag| entry(tag).map_or(0, |(_, entry)| entry.d_val.get(LE));

        if elf.header.kind == elf::ET_EXEC || value(elf::DT_FLAGS_1) & u64::from(elf::DF_1_PIE) != 0 {
            return Self::at(elf, offset_of!(FileHeader64<LE>, e_entry));
        }
        if let Some((offset, _)) = entry(elf::DT_INIT).filter(|_| !elf.names_interpreter()) {
            return Self::at(elf, offset + offset_of!(Dyn64<LE>, d_val));
        }
        ensure!(
            value(elf::DT_INIT_ARRAYSZ) > 0
                && elf.section_named(".ctors").is_none_or(|list| list.size <= EMPTY_CTORS_SIZE),
            "its constructors are not all in .init_array"
        );
        Self::first_constructor(elf, value(elf::DT_INIT_ARRAY))
    }

    fn at(elf: &Elf, field: usize) -> Result<Self> {
        Ok(Self { address: elf.word(field).context("the file is truncated")? as usize, fields: vec![field] })
    }

    fn first_constructor(elf: &Elf, array: u64) -> Result<Self> {
        let slot = elf.word_offset(array).context("its constructors lie outside the file")?;
        for table in elf.sections.iter().filter(|table| table.kind == elf::SHT_RELA && table.has_flag(elf::SHF_ALLOC)) {
            let mut entries = elf.entries_with_offsets::<Rela64<LE>>(table)?;
            let Some((offset, relocation)) = entries.find(|(_, entry)| entry.r_offset.get(LE) == array) else {
                continue;
            };
            ensure!(
                relocation.r_type(LE, false) == elf::R_X86_64_RELATIVE,
                "its first constructor is one that another library may replace"
            );
            let mut first = Self::at(elf, offset + offset_of!(Rela64<LE>, r_addend))?;
            first.fields.extend((elf.word(slot) == Some(first.address as u64)).then_some(slot));
            return Ok(first);
        }
        // A packed relocation has its addend in place.
        Self::at(elf, slot)
    }

    pub(super) fn redirect(&self, address: usize, edits: &mut Edits) {
        self.fields.iter().for_each(|&field| edits.set_word(field, address as u64));
    }
}
