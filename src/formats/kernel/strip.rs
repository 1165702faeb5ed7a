//! Drops the local symbols of a code object that is already linked.
//!
//! ROCm's loader reads `.symtab` but skips the locals in it. Debuggers and disassemblers lose labels.

use anyhow::{Context, Result, ensure};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{SectionIndex, bytes_of, bytes_of_slice, elf};

use super::names::NameReader;
use super::{LE, Symbol, header, sections};

/// The same code object without local symbols: every segment and every other section is as it was.
///
/// Gives `None` if there is nothing to gain, or if something may depend on the symbols' numbers, as
/// in an object that is not linked yet.
pub fn without_local_symbols(file: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut header = *header(file)?;
    let table = sections(file)?;
    let symtab = table.enumerate().find(|(_, section)| section.sh_type(LE) == elf::SHT_SYMTAB);
    let Some((SectionIndex(symtab_index), symtab)) = symtab else {
        return Ok(None);
    };
    let strtab_index = symtab.sh_link(LE) as usize;
    let strtab = table.section(SectionIndex(strtab_index)).context("damaged symbol table")?;
    let links_to = |index: usize| table.iter().filter(|section| section.sh_link(LE) as usize == index).count();
    let stands_alone =
        links_to(symtab_index) == 0 && links_to(strtab_index) == 1 && header.e_shstrndx(LE) as usize != strtab_index;
    if header.e_type(LE) != elf::ET_DYN || !stands_alone || symtab.sh_info(LE) <= 1 {
        return Ok(None);
    }

    // All that lies before the two tables stays in place; the sections after them move up.
    let cut = symtab.sh_offset(LE).min(strtab.sh_offset(LE));
    let moves = |index: usize| table.iter().as_slice()[index].sh_offset(LE) >= cut;
    let ends_before_cut = |(offset, size): (u64, u64)| offset.saturating_add(size) <= cut;
    let segments = header.program_headers(LE, file).context("damaged program headers")?;
    let header_ranges = [(0, size_of_val(&header) as u64), (header.e_phoff(LE), size_of_val(segments) as u64)];
    let can_cut = segments.iter().map(|segment| segment.file_range(LE)).chain(header_ranges).all(ends_before_cut)
        && table.enumerate().all(|(index, section)| match moves(index.0) {
            true => section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) == 0 && section.sh_addralign(LE) <= 8,
            false => section.file_range(LE).is_none_or(ends_before_cut),
        });
    if !can_cut {
        return Ok(None);
    }

    let rows: &[Symbol] = symtab.data_as_array(LE, file).context("damaged symbol table")?;
    let globals = rows.get(symtab.sh_info(LE) as usize..).context("damaged symbol table")?;
    let (symbols, names) =
        repack(globals, NameReader::new(strtab.data(LE, file).context("damaged string table")?, file.len()))?;

    let mut stripped = file.get(..cut as usize).context("damaged symbol table")?.to_vec();
    let mut section_rows = table.iter().as_slice().to_vec();
    for (index, row) in section_rows.iter_mut().enumerate().filter(|(index, _)| moves(*index)) {
        let contents = match index {
            _ if index == symtab_index => bytes_of_slice(&symbols),
            _ if index == strtab_index => &names,
            _ => row.data(LE, file).context("truncated or damaged")?,
        };
        stripped.resize(stripped.len().next_multiple_of(row.sh_addralign(LE).max(1) as usize), 0);
        row.sh_offset.set(LE, stripped.len() as u64);
        if row.sh_type(LE) != elf::SHT_NOBITS {
            row.sh_size.set(LE, contents.len() as u64);
        }
        stripped.extend_from_slice(contents);
        ensure!(stripped.len() <= file.len() + names.len(), "damaged: its sections overlap");
    }
    section_rows[symtab_index].sh_info.set(LE, 1);
    stripped.resize(stripped.len().next_multiple_of(8), 0);
    header.e_shoff.set(LE, stripped.len() as u64);
    stripped.extend_from_slice(bytes_of_slice(&section_rows));
    stripped[..size_of_val(&header)].copy_from_slice(bytes_of(&header));
    Ok(Some(stripped).filter(|stripped| stripped.len() < file.len()))
}

/// A symbol table and a string table that hold `globals` alone.
fn repack(globals: &[Symbol], mut old_names: NameReader) -> Result<(Vec<Symbol>, Vec<u8>)> {
    let mut symbols = [&[Symbol::default()], globals].concat();
    let mut names = vec![0];
    for symbol in &mut symbols[1..] {
        let name = old_names.read(symbol.st_name.get(LE))?;
        symbol.st_name.set(LE, u32::try_from(names.len()).context("over 4 GiB of symbol names")?);
        names.extend_from_slice(name);
        names.push(0);
    }
    Ok((symbols, names))
}
