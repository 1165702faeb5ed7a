//! What every rewrite of a host file relies on.

use anyhow::{Result, bail, ensure};
use object::elf;

use super::file::Elf;
use crate::formats::is_zero;

/// No address space is larger, and with this bound no sum of addresses and sizes can overflow.
const ADDRESS_LIMIT: usize = 1 << 57;
/// Sixteen times the largest page that linkers align to.
const ALIGNMENT_LIMIT: usize = 32 << 20;

impl Elf<'_> {
    /// Fails unless the tables account for the whole file and agree with each other.
    pub fn ensure_regular(&self) -> Result<()> {
        let is_plausible = |numbers: &[usize], alignment: usize| {
            numbers.iter().all(|&number| number < ADDRESS_LIMIT)
                && alignment.max(1).is_power_of_two()
                && alignment <= ALIGNMENT_LIMIT
        };
        match self.header.kind {
            elf::ET_REL => ensure!(self.segments.is_empty(), "it is an object with program headers"),
            elf::ET_DYN | elf::ET_EXEC => ensure!(self.segments.len() < 1000, "it has too many program headers"),
            other => bail!("its ELF type is {other}"),
        }
        for segment in &self.segments {
            let numbers =
                [segment.offset, segment.address, segment.physical_address, segment.file_size, segment.memory_size];
            let is_load = segment.is_load();
            // strip gives any offset to a segment that patchelf has emptied.
            let maps_file = is_load && segment.file_size > 0;
            ensure!(
                is_plausible(&numbers, segment.alignment)
                    && segment.range().end <= self.file.len()
                    && (!is_load || segment.file_size <= segment.memory_size)
                    && (!maps_file
                        || segment.offset.abs_diff(segment.address).is_multiple_of(segment.alignment.max(1))),
                "its segment at {:#x} is malformed",
                segment.address
            );
        }

        let mut parts = vec![0..self.header.size, self.segment_table.clone(), self.section_table.clone()];
        for section in &self.sections {
            let name = section.display_name();
            ensure!(
                is_plausible(&[section.address, section.offset, section.size], section.alignment),
                "section {name} is malformed"
            );
            let is_loaded = !self.is_relocatable() && section.is_in_file() && section.has_flag(elf::SHF_ALLOC);
            ensure!(!is_loaded || self.segment_of(section).is_some(), "no segment loads section {name} at its address");
            parts.push(section.range());
        }
        parts.retain(|part| !part.is_empty());
        parts.sort_by_key(|part| part.start);
        ensure!(parts.is_sorted_by(|a, b| a.end <= b.start), "its sections overlap");

        // Signatures and self-extracting payloads are found by their offset, which a rewrite would change.
        ensure!(is_zero(&self.file[self.end()..]), "other data has been appended to it");
        Ok(())
    }
}
