//! The native linker never takes an object that lld refuses, whichever field of it is damaged.

use std::ops::Range;

use object::read::elf::{ElfFile64, FileHeader, SectionHeader};
use object::{LittleEndian as LE, elf};

use super::{assemble, kernel_source, lld, native};
use crate::support::{Run, Scratch};

/// The widths of the fields in ELF's structures.
const HEADER: &[usize] = &[4, 1, 1, 1, 1, 1, 7, 2, 2, 4, 8, 8, 8, 4, 2, 2, 2, 2, 2, 2];
const SECTION: &[usize] = &[4, 4, 8, 8, 8, 8, 4, 4, 8, 8];
const SYMBOL: &[usize] = &[4, 1, 1, 2, 8, 8];
const RELOCATION: &[usize] = &[8, 4, 4, 8];

/// Where the fields of the header, the sections, the symbols and the relocations are, and the strings' last byte.
fn fields(object: &[u8]) -> Vec<Range<usize>> {
    let file = ElfFile64::<LE>::parse(object).unwrap();
    let sections = file.elf_section_table();
    let mut tables = vec![(0, 64, HEADER), (file.elf_header().e_shoff(LE), 64 * sections.len() as u64, SECTION)];
    for section in sections.iter() {
        let (start, size) = (section.sh_offset(LE), section.sh_size(LE));
        match section.sh_type(LE) {
            elf::SHT_SYMTAB => tables.push((start, size, SYMBOL)),
            elf::SHT_RELA => tables.push((start, size, RELOCATION)),
            elf::SHT_STRTAB => tables.push((start + size - 1, 1, &[1])),
            _ => {}
        }
    }
    let mut fields = Vec::new();
    for (start, size, widths) in tables {
        let mut at = start as usize;
        while at < (start + size) as usize {
            for width in widths {
                fields.push(at..at + width);
                at += width;
            }
        }
    }
    fields
}

#[test]
fn lld_takes_every_damaged_object_that_we_take() {
    let scratch = Scratch::new();
    let extras = ".section .rodata\n.quad .Lhere@rel64\n.text\n.Lhere: s_endpgm\n.section .note.GNU-stack\n";
    assemble(&scratch, "sound.o", "", &(kernel_source("k") + extras));
    let sound = scratch.read("sound.o");
    // With -x we read the least of an object, and so could overlook the most.
    let flags = "-shared -x -o out";
    native(&scratch, flags).arg("sound.o").succeeds();

    let (mut taken, mut refused) = (Vec::new(), 0);
    for field in fields(&sound) {
        let old = sound[field.clone()].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
        for value in [0, old + 1, old ^ 2, old ^ 16, u64::MAX].into_iter().filter(|&value| value != old) {
            let mut object = sound.clone();
            object[field.clone()].copy_from_slice(&value.to_le_bytes()[..field.len()]);
            let name = format!("{value:x}-at-{}.o", field.start);
            scratch.write(&name, object);
            match native(&scratch, flags).arg(&name).output().unwrap().status.code() {
                // A changed header may be sound alone, but for another GPU than the rest.
                Some(0) if field.start < 64 => assert_eq!(lld(&scratch, flags).arg(&name).succeeds().stderr, ""),
                Some(0) => taken.push(name),
                Some(1) => refused += 1,
                other => panic!("{name}: exit status {other:?}"),
            }
        }
    }
    assert!(taken.len() > 100 && refused > 100, "{} taken, {refused} refused", taken.len());
    assert_eq!(lld(&scratch, flags).arg("--allow-multiple-definition").args(&taken).succeeds().stderr, "");
}
