//! Taking the content of read-only sections out of a linked x86-64 file, for added code to restore at start-up.
//!
//! ```text
//! before   | .rodata | section ................. | .eh_frame | ... | .bss |
//! memory   | .rodata | section | hollow   | tail | .eh_frame | ... | .bss | stub | stream | tables |
//! file     | .rodata | section | tail | .eh_frame | ... | stub | stream | tables |
//! ```
//!
//! Only whole pages go, so the stub never writes to a page that holds anything else. They become a read-only segment
//! of zeros, which keeps other mappings away. Every part is an ordinary section, in the order of the addresses, since
//! strip and patchelf go by those. "Tables" are those that made way for the new program headers.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::elf;

use super::file::Elf;
use super::header_room::HeaderRoom;
use super::movable::dynamic_tag;
use super::revision::Revision;
use super::splice::Splices;
use super::start_up::FirstCode;
use super::tables::{PAGE_SIZE, Section, Segment};
use crate::base::Joined;
use crate::formats::overlap;

pub(super) const HOLLOW_SECTION: &str = ".fatlink.hollow";
pub const TAIL_SECTION: &str = ".fatlink.tail";
pub(super) const STUB_SECTION: &str = ".fatlink.stub";
pub(super) const STREAM_SECTION: &str = ".fatlink.stream";
/// The stub and the stream cannot be `SHT_PROGBITS`: elfutils lines a file up with its debug file by the last section
/// of that type, as `split_debug` explains.
const ADDED_KIND: u32 = elf::SHT_LOOS + 0x0fa7_0000;

/// The addresses of `section` that can go. At least a byte stays at each end, so that no part is empty.
pub fn inner_pages(section: &Section) -> Range<usize> {
    let Range { start, end } = section.addresses();
    (start / PAGE_SIZE + 1).saturating_mul(PAGE_SIZE)..end.saturating_sub(1) / PAGE_SIZE * PAGE_SIZE
}

/// The addresses that the stub and the stream will have.
pub fn added_addresses(elf: &Elf) -> (usize, usize) {
    let loads = elf.segments.iter().filter(|load| load.is_load());
    let stub = loads.map(|load| load.addresses().end).max().unwrap_or(0).next_multiple_of(PAGE_SIZE);
    (stub, stub + PAGE_SIZE)
}

/// The file without the inner pages of the `sections`, and with `stub` to run in the place of `first`.
pub fn hollow_out<'a>(
    elf: &Elf<'a>,
    sections: &[usize],
    first: &FirstCode,
    stub: Vec<u8>,
    stream: Vec<u8>,
) -> Result<Joined<'a>> {
    let mut splices = Splices::new(Revision::of(elf));
    let evicted_before = unload_tables(&mut splices.revision);
    let spare = splices.revision.segments.iter().filter(|segment| segment.kind == elf::PT_NULL).count();
    let mut room = HeaderRoom::plan(elf, &elf.sections, (2 * sections.len() + 2).saturating_sub(spare))?;
    room.evicted.extend(evicted_before);
    sections.iter().try_for_each(|&index| split(&mut splices, index))?;

    let revision = &mut splices.revision;
    let (stub_address, stream_address) = added_addresses(elf);
    let (stub_end, mut end) = (stub_address + stub.len(), stream_address + stream.len());
    let mut added = Vec::new();
    for (name, flags, address, content) in
        [(STUB_SECTION, elf::SHF_EXECINSTR, stub_address, stub), (STREAM_SECTION, 0, stream_address, stream)]
    {
        let index = revision.add(name, elf::SHF_ALLOC | flags, PAGE_SIZE, content)?;
        revision.sections[index] = Section { kind: ADDED_KIND, address, ..revision.sections[index] };
        added.push(index);
    }
    for &index in &room.evicted {
        let table = &mut revision.sections[index];
        table.address = end.next_multiple_of(table.alignment.clamp(1, PAGE_SIZE));
        end = table.addresses().end;
        added.push(index);
    }
    // The first row is no section, and what is not loaded comes last.
    let mut order = Vec::from_iter(0..revision.sections.len());
    let place = |section: &Section| if section.has_flag(elf::SHF_ALLOC) { section.address } else { usize::MAX };
    order[1..].sort_by_key(|&index| place(&revision.sections[index]));

    first.redirect(stub_address, &mut revision.edits);
    for (index, content) in room.clear(revision, Some(order))? {
        revision.set_content(index, content);
    }
    let load = |flags, Range { start, end }: Range<usize>| Segment {
        kind: elf::PT_LOAD,
        flags,
        offset: start - stub_address,
        address: start,
        physical_address: start,
        file_size: end - start,
        memory_size: end - start,
        alignment: PAGE_SIZE,
    };
    let loads = [load(elf::PF_R | elf::PF_X, stub_address..stub_end), load(elf::PF_R, stream_address..end)];
    splices.finish(&added, &loads)
}

/// A file that was hollow before still has the evicted tables in a last segment. This frees that segment's program
/// header, and returns the tables' indices.
fn unload_tables(Revision { elf, segments, .. }: &mut Revision) -> Vec<usize> {
    let Some(last) = segments.iter_mut().rfind(|load| load.is_load()) else { return Vec::new() };
    let mut held = Vec::from_iter(0..elf.sections.len());
    held.retain(|&index| overlap(&elf.sections[index].range(), &last.range()));
    if last.flags != elf::PF_R
        || last.file_size != last.memory_size
        || elf.segments.iter().filter(|other| overlap(&other.range(), &last.range())).count() > 1
        || last.offset < elf.segment_table.end
        || held.iter().any(|&index| dynamic_tag(&elf.sections[index]).is_none())
    {
        return Vec::new();
    }
    *last = Segment::default();
    held
}

/// Splits a section and its segment in three.
fn split(splices: &mut Splices, index: usize) -> Result<()> {
    let revision = &mut splices.revision;
    let section = revision.sections[index];
    let (name, pages) = (section.display_name(), inner_pages(&section));
    let head_size = pages.start - section.address;
    let cut = section.offset + head_size..section.offset + head_size + pages.len();

    let segments = &mut revision.segments;
    let at = segments.iter().position(|load| load.loads(&cut)).with_context(|| format!("{name} is not loaded"))?;
    let sharers = segments.iter().filter(|other| overlap(&other.range(), &cut));
    ensure!(sharers.count() == 1, "section {name} belongs to more than one segment");
    let whole = segments[at];
    ensure!(whole.flags & elf::PF_W == 0, "section {name} is writable");
    let (before, skipped) = (cut.start - whole.offset, cut.end - whole.offset);
    let mut hollow = Segment { flags: elf::PF_R, file_size: 0, memory_size: pages.len(), ..whole };
    hollow.advance(before);
    let mut parts = [Segment { file_size: before, memory_size: before, ..whole }, hollow, whole.after(skipped)];
    // valgrind drops all of a file's symbols unless a read-only mapping of the file covers the hollow segment's offset.
    // So where the images shared a segment with code, a side that has no code stops being executable.
    let has_code = |load: &Segment| {
        let is_inside = |other: &Section| overlap(&other.addresses(), &load.addresses());
        revision.sections.iter().any(|other| other.has_flag(elf::SHF_EXECINSTR) && is_inside(other))
    };
    if let Some(side) = [2, 0].into_iter().find(|&side| has_code(&whole) && !has_code(&parts[side])) {
        parts[side].flags &= !elf::PF_X;
    }
    segments.splice(at..=at, parts);

    revision.sections[index].size = head_size;
    let part = |kind, offset, addresses: Range<usize>| Section {
        kind,
        flags: elf::SHF_ALLOC.into(),
        offset,
        address: addresses.start,
        size: addresses.len(),
        alignment: 1,
        ..Section::default()
    };
    let tail = part(elf::SHT_PROGBITS, cut.end, pages.end..section.addresses().end);
    revision.add_header(HOLLOW_SECTION, part(elf::SHT_NOBITS, cut.start, pages))?;
    revision.add_header(TAIL_SECTION, tail)?;
    splices.cut(cut)
}
