//! A relocatable object, laid out as LLVM's assembler lays out a kernel.

use object::elf::*;

use super::Library;
use super::code::Body;

const R_AMDGPU_REL64: u64 = 5;
const TEXT: u16 = 2;
const RODATA: u16 = 3;
const SYMTAB: u32 = 6;

/// Appends little-endian integers of any width.
macro_rules! put {
    ($out:expr, $($value:expr),+) => {{ $($out.extend($value.to_le_bytes());)+ }};
}

struct Tables {
    symbols: Vec<u8>,
    names: Vec<u8>,
}

impl Tables {
    fn name(&mut self, name: &str) -> u32 {
        let offset = self.names.len() as u32;
        self.names.extend(name.as_bytes());
        self.names.push(0);
        offset
    }

    fn symbol(&mut self, name: &str, [info, other]: [u8; 2], section: u16, value: u64, size: u64) {
        let name = self.name(name);
        put!(self.symbols, name, info, other, section, value, size);
    }
}

pub fn object(library: &Library, name: &str, body: &Body, note: &[u8]) -> Vec<u8> {
    let mut tables = Tables { symbols: vec![0; 24], names: vec![0] };
    let local = [STT_NOTYPE, STV_DEFAULT];
    for (register, value) in &body.constants {
        tables.symbol(register, local, SHN_ABS, *value, 0);
    }
    tables.symbol(&format!("{name}_preloaded"), local, TEXT, 0, 0);
    for (label, offset) in &body.labels {
        tables.symbol(label, local, TEXT, *offset, 0);
    }
    let first_global = tables.symbols.len() as u32 / 24;
    let global = |kind, visibility| [STB_GLOBAL << 4 | kind, visibility];
    tables.symbol(name, global(STT_FUNC, STV_PROTECTED), TEXT, 0, 0);
    tables.symbol(&format!("{name}.kd"), global(STT_OBJECT, STV_PROTECTED), RODATA, 0, 64);
    // Tensile marks a register as free by setting its name to this, which nothing defines.
    tables.symbol("UNDEF", global(STT_NOTYPE, STV_DEFAULT), SHN_UNDEF, 0, 0);

    let mut descriptor = [0u32; 16];
    descriptor[0] = body.shared_memory;
    descriptor[12] = 0xac_0000 | (body.scalar_registers / 8) << 6 | (body.vector_registers / 8);
    descriptor[13] = 0x384;
    descriptor[14] = 8;
    let descriptor = descriptor.map(u32::to_le_bytes);
    let mut relocation = Vec::new();
    put!(relocation, 16u64, u64::from(first_global) << 32 | R_AMDGPU_REL64, 16i64);

    let section_names =
        [".strtab", ".text", ".rodata", ".rela.rodata", ".note", ".symtab"].map(|name| tables.name(name));
    let mut file = vec![0; 64];
    let mut place = |contents: &[u8], align: usize| {
        file.resize(file.len().next_multiple_of(align), 0);
        file.extend(contents);
        [file.len() - contents.len(), contents.len(), align].map(|number| number as u64)
    };
    let text = place(&body.code, 256);
    let rodata = place(descriptor.as_flattened(), 64);
    let note = place(note, 4);
    let symbols = place(&tables.symbols, 8);
    let relocations = place(&relocation, 8);
    let names = place(&tables.names, 1);
    let [section_table, ..] = place(&[0; 64], 8);

    let sections = [
        (SHT_STRTAB, 0, names, 0, 0, 0u64),
        (SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, text, 0, 0, 0),
        (SHT_PROGBITS, SHF_ALLOC, rodata, 0, 0, 0),
        (SHT_RELA, SHF_INFO_LINK, relocations, SYMTAB, RODATA.into(), 24),
        (SHT_NOTE, SHF_ALLOC, note, 0, 0, 0),
        (SHT_SYMTAB, 0, symbols, 1, first_global, 24),
    ];
    for (name, (kind, flags, [offset, size, align], link, info, entry_size)) in section_names.into_iter().zip(sections)
    {
        put!(file, name, kind, u64::from(flags), 0u64, offset, size, link, info, align, entry_size);
    }

    let mut header = ELFMAG.to_vec();
    put!(header, ELFCLASS64, ELFDATA2LSB, EV_CURRENT, 64u8, u64::from(library.abi_version));
    put!(header, ET_REL, EM_AMDGPU, 1u32, 0u64, 0u64, section_table, library.gpu.flags);
    put!(header, 64u16, 0u16, 0u16, 64u16, 7u16, 1u16);
    file[..64].copy_from_slice(&header);
    file
}
