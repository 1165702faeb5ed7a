//! Shortening sections in the middle of a shared library or executable.
//!
//! No address of host code or data changes. The segment that loads a section is split in two around the freed space, and
//! whole pages of that space are cut out of the file:
//!
//! ```text
//! before   | .rodata | .hip_fatbin ............................... | .eh_frame |
//! memory   | .rodata | .hip_fatbin |        unmapped      | tables | .eh_frame |
//! file     | .rodata | .hip_fatbin | tables | .eh_frame |
//! ```
//!
//! "Tables" are those that made way for the new program header. They go after the gap so that the section ends its
//! segment, and a later rewrite needs no further header.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::LittleEndian as LE;
use object::elf;

use super::edits::Edits;
use super::elf::{self as host, Elf, Header, Section, Segment, overlap};
use super::header_room::HeaderRoom;
use super::region::NewSection;
use super::sections::is_device_section;
use crate::io::{Joined, Source};

const PAGE_SIZE: usize = 4096;

/// A section's new content, and the file space around it. Offsets are those of the old file.
struct Hole<'a> {
    section: usize,
    content: Joined<'a>,
    /// From the section's start to the next thing that its segment loads.
    room: Range<usize>,
    /// Where the part of the room that stays in the file, after the cut, begins.
    kept_from: usize,
    ends_segment: bool,
    /// What follows can only move by a multiple of this.
    step: usize,
}

impl<'a> Hole<'a> {
    fn new(elf: &Elf<'a>, new: NewSection<'a>) -> Result<Self> {
        let section = &elf.sections[new.index];
        let name = section.display_name();
        let segment = elf.segments[elf.segment_of(section).with_context(|| format!("section {name} is not loaded"))?];
        let later = || elf.sections.iter().filter(|other| other.range().start > section.offset);
        let end = later().map(|other| other.offset).fold(segment.range().end, usize::min);
        let room = section.offset - new.lead..end;
        ensure!((new.content.size() as usize) <= room.len(), "the new {name} would not fit in the place of the old");
        ensure!(host::is_zero(&elf.file[section.range().end..end]), "unknown data follows section {name}");
        let sharers = elf.segments.iter().filter(|other| overlap(&other.range(), &room));
        ensure!(sharers.count() == 1, "section {name} belongs to more than one segment");

        let later_loads = elf.segments.iter().filter(|other| other.kind == elf::PT_LOAD && other.range().end > end);
        let alignments =
            later_loads.map(|load| load.alignment.max(PAGE_SIZE)).chain(later().map(|other| other.alignment));
        let ends_segment = end == segment.range().end && segment.memory_size == segment.file_size;
        let is_followed_by_zeros_alone = end == segment.range().end && !ends_segment;
        let step = if is_followed_by_zeros_alone { usize::MAX } else { alignments.fold(8, usize::max) };
        Ok(Self { section: new.index, content: new.content, room, kept_from: end, ends_segment, step })
    }

    fn content_end(&self) -> usize {
        self.room.start + self.content.size() as usize
    }

    fn cut(&self) -> Range<usize> {
        let free = self.kept_from - self.content_end();
        self.kept_from - (free - free % self.step)..self.kept_from
    }

    fn splits_segment(&self) -> bool {
        !self.ends_segment && !self.cut().is_empty()
    }

    /// Gives `tables` places at the end of the room, unless that would leave nothing to cut.
    fn lodge(&mut self, tables: &[usize], sections: &mut [Section]) -> bool {
        let mut places = Vec::new();
        let mut start = self.room.end;
        for &table in tables.iter().rev() {
            start = start.saturating_sub(sections[table].size);
            start -= start % sections[table].alignment.max(1);
            places.push((table, start));
        }
        if start < self.content_end() + self.step {
            return false;
        }
        self.kept_from = start;
        for (table, offset) in places {
            sections[table].address = sections[self.section].address + (offset - self.room.start);
            sections[table].offset = offset;
        }
        true
    }

    fn shorten_segment(&self, segments: &mut Vec<Segment>) {
        let Some(index) = segments.iter().position(|segment| segment.loads(&self.room)) else { return };
        if self.splits_segment() {
            let mut rest = segments[index];
            let skipped = self.kept_from - rest.offset;
            rest.advance(skipped);
            rest.file_size -= skipped;
            rest.memory_size -= skipped;
            segments.insert(index + 1, rest);
        } else if !self.ends_segment {
            return;
        }
        let first = &mut segments[index];
        first.file_size = self.content_end() - first.offset;
        first.memory_size = first.file_size;
    }
}

/// How far `section` can start earlier, in the padding before it, if it needs only `alignment`.
pub fn spare_padding(elf: &Elf, section: &Section, alignment: usize) -> usize {
    let earlier = elf.sections.iter().filter(|other| other.offset <= section.offset && !std::ptr::eq(*other, section));
    let Some(previous) = earlier.max_by_key(|other| other.offset + other.range().len()) else { return 0 };
    let is_neighbour =
        previous.is_in_file() && !is_device_section(previous) && elf.segment_of(previous) == elf.segment_of(section);
    // One byte stays, so that a pointer to the end of the previous section is none to this one.
    let padding = elf.file.get(previous.range().end + 1..section.offset).filter(|_| is_neighbour).unwrap_or_default();
    if host::is_zero(padding) && section.address.is_multiple_of(alignment) {
        padding.len() - padding.len() % alignment
    } else {
        0
    }
}

pub fn rewrite<'a>(elf: &Elf<'a>, new_sections: Vec<NewSection<'a>>, mut edits: Edits<'a>) -> Result<Joined<'a>> {
    let (mut sections, mut segments) = (elf.sections.clone(), elf.segments.clone());
    for new in &new_sections {
        let section = &mut sections[new.index];
        section.size = new.content.size() as usize;
        if new.lead > 0 {
            section.address -= new.lead;
            section.offset -= new.lead;
            section.alignment = new.alignment;
        }
    }
    let mut holes = new_sections.into_iter().map(|new| Hole::new(elf, new)).collect::<Result<Vec<_>>>()?;

    let splits = holes.iter().filter(|hole| hole.splits_segment()).count();
    let mut lodged = Vec::new();
    let mut segment_table = elf.segment_table();
    if let Some(widest) = holes.iter_mut().filter(|hole| hole.splits_segment()).max_by_key(|hole| hole.cut().len()) {
        let room = HeaderRoom::plan(elf, splits)?;
        if widest.lodge(&room.evicted, &mut sections) {
            lodged = room.clear(elf, &mut sections, &mut segments, &mut edits)?;
            segment_table.end += splits * host::SEGMENT_HEADER_SIZE;
        } else {
            holes.iter_mut().filter(|hole| !hole.ends_segment).for_each(|hole| hole.step = usize::MAX);
        }
    }

    let cuts: Vec<_> = holes.iter().map(Hole::cut).collect();
    for hole in holes {
        hole.shorten_segment(&mut segments);
        let (cut, mut bytes) = (hole.cut(), hole.content);
        for (table, content) in lodged.extract_if(.., |(table, _)| hole.room.contains(&sections[*table].offset)) {
            bytes.pad_to((sections[table].offset - cut.len() - hole.room.start) as u64);
            bytes.push(content);
        }
        bytes.pad_to((hole.room.len() - cut.len()) as u64);
        edits.replace(hole.room, bytes);
    }

    let moved =
        |offset: usize| offset - cuts.iter().map(|cut| offset.clamp(cut.start, cut.end) - cut.start).sum::<usize>();
    sections.iter_mut().for_each(|section| section.offset = moved(section.offset));
    segments.iter_mut().for_each(|segment| segment.offset = moved(segment.offset));
    let mut header = *elf.header;
    header.e_phnum.set(LE, segments.len() as u16);
    header.e_phoff.set(LE, moved(segment_table.start) as u64);
    header.e_shoff.set(LE, moved(elf.section_table().start) as u64);
    edits.overwrite(0, object::bytes_of::<Header>(&header));
    edits.replace(segment_table, host::encode_segments(&segments));
    edits.overwrite(elf.section_table().start, &host::encode_sections(&sections));
    edits.finish()
}
