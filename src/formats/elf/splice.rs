//! Cutting bytes out of the loaded part of a linked file, or putting some in, while every address stays.

use std::ops::Range;

use anyhow::{Result, ensure};
use object::elf;

use super::revision::{EmptySections, Revision};
use super::shorten::place_zero_filled;
use super::split_debug;
use super::tables::{PAGE_SIZE, Segment};
use crate::base::{Joined, Source};

/// Until [`Self::finish`], sections and segments have their places in the old file.
pub struct Splices<'e, 'a> {
    pub revision: Revision<'e, 'a>,
    /// Ranges of the old file, and their new sizes.
    resized: Vec<(Range<usize>, usize)>,
}

impl<'e, 'a> Splices<'e, 'a> {
    pub fn new(revision: Revision<'e, 'a>) -> Self {
        Self { revision, resized: Vec::new() }
    }

    /// What is loaded from `offset` on can only move by a multiple of this.
    fn step(&self, offset: usize) -> usize {
        let later = self.revision.segments.iter().filter(|load| load.kind == elf::PT_LOAD && load.range().end > offset);
        later.map(|load| load.alignment).fold(PAGE_SIZE, usize::max)
    }

    /// Cuts out as much of `range` as can go, and makes the rest zeros.
    pub fn cut(&mut self, range: Range<usize>) -> Result<()> {
        let mut zeros = Joined::default();
        zeros.pad_to((range.len() % self.step(range.end)) as u64);
        self.replace(range, zeros)
    }

    pub fn replace(&mut self, range: Range<usize>, content: impl Source + 'a) -> Result<()> {
        let size = content.size() as usize;
        ensure!(size.abs_diff(range.len()).is_multiple_of(self.step(range.end)), "its segments are aligned unevenly");
        self.resized.push((range.clone(), size));
        self.revision.edits.replace(range, content);
        Ok(())
    }

    fn moved(resized: &[(Range<usize>, usize)], offset: usize) -> usize {
        resized.iter().fold(offset, |moved, (range, size)| match offset.checked_sub(range.start) {
            Some(_) if offset >= range.end => moved + size - range.len(),
            Some(inside) => moved - inside.saturating_sub(*size),
            None => moved,
        })
    }

    /// The new file. The `added` sections follow all else that is loaded, from the start of a page, and the offsets
    /// of their `loads` count from there. Any room that the program headers need must be free by now.
    pub fn finish(self, added: &[usize], loads: &[Segment]) -> Result<Joined<'a>> {
        let Self { mut revision, resized } = self;
        let (elf, moved) = (revision.elf, |offset| Self::moved(&resized, offset));
        // Spare rows stay, as unused ones. Given a gap there, patchelf ends up with an empty segment, which strip breaks.
        revision.segments.retain(|segment| segment.kind != elf::PT_NULL);
        let rows = elf.segments.len().max(revision.segments.len() + loads.len());
        let table = elf.segment_table.start..elf.segment_table.start + rows * Segment::ROW_SIZE;
        // Linux before 5.18 takes the offset of a program's headers for their address.
        ensure!(
            moved(table.start) == table.start || !elf.names_interpreter(),
            "its program headers have been moved behind its device code"
        );
        let in_file = revision.segments.iter().map(Segment::range).filter(|range| !range.is_empty());
        let fixed_end = in_file.map(|range| range.end).fold(table.end, usize::max);
        let mut moving = added.to_vec();
        moving.extend(revision.in_file_order(|index, section| {
            !section.has_flag(elf::SHF_ALLOC) && (section.offset >= fixed_end || index == elf.names)
        }));
        moving.extend(split_debug::record_old_layout(&mut revision)?);

        for (_, section) in revision.sections.iter_mut().enumerate().filter(|(index, _)| !moving.contains(index)) {
            section.offset = moved(section.offset);
        }
        for segment in &mut revision.segments {
            let Range { start, end } = segment.range();
            (segment.offset, segment.file_size) = (moved(start), moved(end) - moved(start));
        }
        place_zero_filled(&mut revision);

        let start = moved(fixed_end).next_multiple_of(PAGE_SIZE);
        let after_loads = revision.segments.iter().rposition(|load| load.kind == elf::PT_LOAD).map_or(0, |at| at + 1);
        let placed = loads.iter().map(|&load| Segment { offset: start + load.offset, ..load });
        revision.segments.splice(after_loads..after_loads, placed);
        revision.segments.resize(rows, Segment::default());
        for own in revision.segments.iter_mut().filter(|segment| segment.kind == elf::PT_PHDR) {
            (own.file_size, own.memory_size) = (table.len(), table.len());
        }
        let mut bytes = Vec::new();
        revision.segments.iter().for_each(|segment| segment.push_to(&mut bytes, elf.header.encoding));
        revision.segment_table = moved(table.start);
        revision.edits.replace(table, bytes);
        // patchelf leaves the section table in the middle of the file.
        revision.edits.replace(elf.section_table.clone(), vec![0; elf.section_table.len()]);
        revision.names()?;
        revision.finish(fixed_end, &moving, EmptySections::Packed)
    }
}
