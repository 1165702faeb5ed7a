//! What a file needs from other files, which also tells the runtime that will load its device code.

use anyhow::Result;
use object::LittleEndian as LE;
use object::SymbolIndex;
use object::elf::{self, Rela64};

use super::file::Elf;

/// Linkers merge equal lines, so a real file has a few.
const MAX_COMMENTS: usize = 64;

#[derive(Default)]
pub struct Dependencies {
    /// The libraries that the file needs, and its own name as a library.
    pub libraries: Vec<String>,
    /// The symbol versions that it needs, such as `hip_6.2`.
    pub versions: Vec<String>,
    /// The first lines of `.comment`, where compilers name themselves.
    pub comments: Vec<String>,
}

pub fn dependencies(elf: &Elf) -> Result<Dependencies> {
    let (file, table) = (elf.file, elf.object_table()?);
    let mut found = Dependencies::default();
    // No real name is longer, and a table could repeat one long name many times.
    let text = |name: &[u8]| String::from_utf8_lossy(&name[..name.len().min(255)]).into_owned();
    let dynamic = table.dynamic_table(LE, file)?;
    for entry in dynamic.iter().filter(|entry| [elf::DT_NEEDED, elf::DT_SONAME].contains(&entry.tag)) {
        found.libraries.push(text(dynamic.string(entry)?));
    }
    if let Some((mut needs, names)) = table.gnu_verneed(LE, file)? {
        let names = table.strings(LE, file, names)?;
        while let Some((_, mut versions)) = needs.next()? {
            while let Some(version) = versions.next()? {
                // The loader starts a program without a version that it needs only weakly.
                if version.vna_flags.get(LE) & elf::VER_FLG_WEAK == 0 {
                    found.versions.push(text(version.name(LE, names)?));
                }
                anyhow::ensure!(found.versions.len() <= usize::from(elf::VERSYM_VERSION), "too many symbol versions");
            }
        }
    }
    if let Some(section) = elf.section_named(".comment") {
        let lines = elf.bytes(section).split(|&byte| byte == 0).filter(|line| !line.is_empty());
        found.comments.extend(lines.take(MAX_COMMENTS).map(text));
    }
    Ok(found)
}

/// A slot of the global offset table that the loader fills with a symbol's address.
pub struct ImportedSlot<'a> {
    pub name: &'a [u8],
    pub address: usize,
    /// Whether only the PLT reads it.
    pub is_for_plt: bool,
}

/// Returns the slots of an x86-64 file, including those for its own symbols that another file may replace.
pub fn imported_slots<'a>(elf: &Elf<'a>) -> Result<Vec<ImportedSlot<'a>>> {
    let symbols = elf.object_table()?.symbols(LE, elf.file, elf::SHT_DYNSYM)?;
    let mut slots = Vec::new();
    for table in elf.sections.iter().filter(|table| table.kind == elf::SHT_RELA && table.has_flag(elf::SHF_ALLOC)) {
        for relocation in elf.entries::<Rela64<LE>>(table)? {
            let kind = relocation.r_type(LE, false);
            if [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT].contains(&kind) {
                let symbol = symbols.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize))?;
                slots.push(ImportedSlot {
                    name: symbols.symbol_name(LE, symbol)?,
                    address: relocation.r_offset.get(LE) as usize,
                    is_for_plt: kind == elf::R_X86_64_JUMP_SLOT,
                });
            }
        }
    }
    Ok(slots)
}
