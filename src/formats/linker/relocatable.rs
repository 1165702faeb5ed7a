//! The output of `-r`, with lld 22's sections and symbols in lld's order.

use anyhow::Result;
use bytes::Bytes;
use object::elf::{self, Rela64};
use object::{I64, LittleEndian, U16, U64, bytes_of};

use super::image::{Extent, LinkedImage};
use super::layout::{OutputLayout, OutputSection, encoded};
use super::link::{Link, LinkOptions};
use super::names::StringTable;
use super::object::{R_AMDGPU_REL64, Referent, SectionKind};
use super::{LE, SymbolEntry};

pub(super) fn write(mut link: Link, options: &LinkOptions) -> Result<LinkedImage> {
    let mut layout = OutputLayout::new(elf::ET_REL, 0);
    let mut tables = Vec::new();
    for (kind, _) in link.kinds.clone() {
        if let Some((section, site)) = link.section(kind).zip(kind.relocates()) {
            let entry_size = size_of::<Rela64<LittleEndian>>() as u64;
            let info = link.place(site).index.into();
            tables.push((site, layout.add(OutputSection { entry_size, link: ".symtab", info, ..section })));
        } else {
            link.add_section(&mut layout, kind);
        }
    }
    if let Some(build_id) = &options.build_id {
        layout.add_build_id(build_id);
    }
    layout.add(OutputSection::new(".note.GNU-stack", elf::SHT_PROGBITS, 0, 1, 0));
    link.put_contents(&mut layout);

    let mut strings = StringTable::new(link.names);
    let locals = Locals::take(&mut link, &mut strings);
    for (site, table) in tables {
        layout.put(table.offset, Extent::Held(relocations(&link, site, &locals).into()));
    }
    layout.add_symbols(locals.runs, link.global_symbols(&mut strings), ".strtab");
    Ok(layout.finish(link.target, &[], strings.finish()?))
}

/// The output's local symbols, and the entry numbers by which relocations name them.
#[derive(Default)]
struct Locals {
    runs: Vec<Bytes>,
    next_entry: usize,
    first_entry_by_object: Vec<usize>,
    entry_by_kind: [usize; SectionKind::ALL.len()],
}

impl Locals {
    /// Each section gets a symbol. lld puts it after the locals of the first object that has the
    /// section, or after all locals if that object has none.
    fn take(link: &mut Link, strings: &mut StringTable) -> Self {
        let mut locals = Self { next_entry: 1, ..Self::default() };
        let mut waiting = link.kinds.clone();
        waiting.retain(|(kind, _)| kind.relocates().is_none());
        for object in 0..link.objects.len() {
            let entries = link.take_locals(object, strings);
            locals.first_entry_by_object.push(locals.next_entry);
            if !entries.is_empty() {
                locals.push(entries);
                for (kind, _) in waiting.extract_if(.., |(_, first)| *first == object) {
                    locals.push_section(link, kind);
                }
            }
        }
        for (kind, _) in waiting {
            locals.push_section(link, kind);
        }
        locals
    }

    fn push(&mut self, entries: Bytes) {
        self.next_entry += entries.len() / size_of::<SymbolEntry>();
        self.runs.push(entries);
    }

    fn push_section(&mut self, link: &Link, kind: SectionKind) {
        self.entry_by_kind[kind as usize] = self.next_entry;
        let st_shndx = U16::new(LE, link.place(kind).index);
        self.push(encoded(&[SymbolEntry { st_info: elf::STT_SECTION, st_shndx, ..SymbolEntry::default() }]));
    }
}

fn relocations(link: &Link, site: SectionKind, locals: &Locals) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (index, object) in link.objects.iter().enumerate() {
        for relocation in object.relocations.iter().filter(|relocation| relocation.site == site) {
            let (entry, shift) = match relocation.referent {
                Referent::Section(kind) => (locals.entry_by_kind[kind as usize], link.address(index, kind)),
                Referent::Local(local) => (locals.first_entry_by_object[index] + local, 0),
                Referent::Global(mention) => {
                    (locals.next_entry + link.globals.position_of(&object.globals[mention]), 0)
                }
            };
            bytes.extend_from_slice(bytes_of(&Rela64 {
                r_offset: U64::new(LE, link.address(index, site) + relocation.offset),
                r_info: Rela64::r_info(LE, false, entry as u32, R_AMDGPU_REL64),
                r_addend: I64::new(LE, relocation.addend.wrapping_add(shift) as i64),
            }));
        }
    }
    bytes
}
