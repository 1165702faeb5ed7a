//! AMDGPU code objects: what they are for, and how kernel objects link into one.
//!
//! A kernel object, as an assembler makes it, is a 64-bit little-endian ELF file with:
//!
//! | Section        | Holds                                                         |
//! |----------------|---------------------------------------------------------------|
//! | `.text`        | The code                                                      |
//! | `.rodata`      | A 64-byte descriptor for each kernel                          |
//! | `.rela.rodata` | One `R_AMDGPU_REL64` for each: the distance to its code       |
//! | `.note`        | MessagePack metadata: arguments, registers, version           |
//! | `.symtab`      | `NAME` and `NAME.kd`, and many locals for registers and labels |
//!
//! [`link`] does with these what lld 22 does. Whatever else it meets is [`Unsupported`].

mod arena;
mod build_id;
mod dynamic;
mod image;
mod layout;
mod link;
mod metadata;
mod names;
mod object;
mod parse;
mod relocatable;
mod shared;
mod strip;
mod symbols;
mod target;

use std::fmt;

use ::object::elf::{FileHeader64, Sym64};
use ::object::read::elf::{FileHeader as _, SectionTable};
use ::object::{LittleEndian, elf};
use anyhow::{Context, Result, ensure};

pub use self::build_id::BuildId;
pub use self::image::Image;
pub use self::link::{LinkOptions, OutputKind, link};
pub use self::metadata::{Metadata, read_metadata};
pub use self::names::{NamePool, Names, Workspace};
pub use self::object::Object;
pub use self::strip::without_local_symbols;
pub use self::target::{FeatureSetting, Target, needs_local_symbols};
use super::elf::Elf;

const LE: LittleEndian = LittleEndian;
type Header = FileHeader64<LittleEndian>;
type Symbol = Sym64<LittleEndian>;

/// The error for input that may well be valid, but is a job for the real linker.
#[derive(Debug)]
pub struct Unsupported(pub String);

impl fmt::Display for Unsupported {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Unsupported {}

/// Like `ensure!`, with [`Unsupported`] as the error.
macro_rules! supported_if {
    ($condition:expr, $($reason:tt)+) => {
        anyhow::ensure!($condition, $crate::formats::kernel::Unsupported(format!($($reason)+)))
    };
}
pub(crate) use supported_if;

/// The header of an ELF file for an AMD GPU.
fn header(file: &[u8]) -> Result<&Header> {
    ensure!(!file.is_empty(), "the file is empty");
    ensure!(file.starts_with(&elf::ELFMAG), "not an ELF file");
    let (header, _) = ::object::from_bytes::<Header>(file).ok().context("truncated ELF header")?;
    let machine = header.e_machine(LE);
    ensure!(machine == elf::EM_AMDGPU, "not made for an AMD GPU (ELF machine {machine})");
    supported_if!(header.is_supported() && header.is_little_endian(), "not 64-bit little-endian ELF");
    Ok(header)
}

fn sections(file: &[u8]) -> Result<SectionTable<'_, Header>> {
    header(file)?.sections(LE, file).context("truncated or damaged")
}

/// Whether a code object is the output of a final link.
pub fn is_linked(file: &[u8]) -> Result<bool> {
    Ok(header(file)?.e_type(LE) == elf::ET_DYN)
}

/// Whether a code object has a `.symtab`, without which ROCm's loader finds no kernel.
pub fn has_symbol_table(file: &[u8]) -> Result<bool> {
    Ok(sections(file)?.iter().any(|section| section.sh_type.get(LE) == elf::SHT_SYMTAB))
}

/// Whether this is the start of a 64-bit little-endian ELF file for an AMD GPU.
pub fn is_code_object(start: &[u8]) -> bool {
    const MACHINE: std::ops::Range<usize> = 18..20;
    start.starts_with(b"\x7fELF\x02\x01") && start.get(MACHINE) == Some(&elf::EM_AMDGPU.to_le_bytes()[..])
}

/// Fails for a code object that ends before its tables say. Any other kind of file passes.
pub fn ensure_whole(file: &[u8]) -> Result<()> {
    if is_code_object(file) {
        header(file)?;
        let end = Elf::parse(file).context("truncated or damaged")?.end();
        ensure!(end <= file.len(), "truncated or damaged: its content ends past the end of the file");
    }
    Ok(())
}
