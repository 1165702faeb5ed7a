//! The symbols of a code object, as ROCm's loader reads them.

use std::collections::BTreeSet;

use anyhow::Result;
use object::elf::{self, Rela64};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex};
use xxhash_rust::xxh3::xxh3_64;

use crate::formats::code_object::{self, NameReader};

/// The kernels and variables that a program can look up in one code object. Only hashes of the names are kept, since a
/// ROCm install has millions.
#[derive(Clone, Default, PartialEq)]
pub struct SymbolSet(Vec<u64>);

impl SymbolSet {
    pub fn read(code_object: &[u8]) -> Result<Self> {
        let mut hashes = Vec::from_iter(exported_names(code_object)?.into_iter().map(xxh3_64));
        hashes.sort_unstable();
        Ok(Self(hashes))
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        self.0.binary_search(&xxh3_64(name)).is_ok()
    }
}

/// The names of the kernels and variables in `.symtab`. The loader skips local symbols.
pub fn exported_names(code_object: &[u8]) -> Result<Vec<&[u8]>> {
    let sections = code_object::read(code_object)?.object_table()?;
    let symbols = sections.symbols(LE, code_object, elf::SHT_SYMTAB)?;
    let strings = sections.section(symbols.string_section()).and_then(|section| section.data(LE, code_object));
    let mut names = NameReader::new(strings.unwrap_or_default(), code_object.len());
    // A kernel is found by its descriptor, `NAME.kd`, and not by its function symbol.
    let exported = symbols.iter().filter(|symbol| {
        symbol.st_bind() != elf::STB_LOCAL && !symbol.is_undefined(LE) && symbol.st_type() != elf::STT_FUNC
    });
    exported
        .map(|symbol| names.read(symbol.st_name(LE)).map(|name| name.strip_suffix(b".kd").unwrap_or(name)))
        .collect()
}

/// The undefined symbols that a linked code object's dynamic relocations use. The loader refuses these even if they
/// are weak. It ignores an unused one, such as the `UNDEF` in every Tensile kernel.
pub fn undefined_symbols(code_object: &[u8]) -> Result<BTreeSet<&[u8]>> {
    let (file, mut undefined) = (code_object::read(code_object)?, BTreeSet::new());
    let is_dynamic = |index: usize| file.sections.get(index).is_some_and(|table| table.kind == elf::SHT_DYNSYM);
    let tables = file.sections.iter().filter(|section| section.kind == elf::SHT_RELA && is_dynamic(section.link));
    for table in tables.take(1) {
        let symbols = file.object_table()?.symbol_table_by_index(LE, code_object, SectionIndex(table.link))?;
        let used = file.entries::<Rela64<LE>>(table)?.iter().map(|relocation| relocation.r_sym(LE, false) as usize);
        for index in BTreeSet::from_iter(used).into_iter().filter(|&index| index != 0) {
            let symbol = symbols.symbol(SymbolIndex(index))?;
            if symbol.is_undefined(LE) {
                undefined.insert(symbols.symbol_name(LE, symbol)?);
            }
        }
    }
    Ok(undefined)
}
