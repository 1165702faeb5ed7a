//! A cubin: the ELF file that holds the machine code for one NVIDIA architecture.

use anyhow::{Context, Result, ensure};
use object::LittleEndian as LE;
use object::elf::{EM_CUDA, FileHeader64, SHF_EXECINSTR};
use object::read::elf::FileHeader;

use super::target::{CodeKind, Target};
use crate::formats::elf::{self, Elf, ElfHeader};

pub fn is_cubin(start: &[u8]) -> bool {
    ElfHeader::read(start).is_some_and(|header| header.machine == EM_CUDA)
}

/// Fails if `target` is that of a cubin, and `code` is not a whole cubin for its architecture.
pub fn check(code: &[u8], target: Target) -> Result<()> {
    if target.kind != CodeKind::Cubin {
        return Ok(());
    }
    ensure!(is_cubin(code), "is not a cubin");
    // Old toolkits also wrote 32-bit cubins, which are not checked further.
    let Ok(header) = FileHeader64::<LE>::parse(code) else { return Ok(()) };
    elf::extent(code, &mut 0).context("truncated or damaged: the cubin's tables name more than it holds")?;
    let architecture = match (header.e_ident.abi_version, header.e_flags(LE).to_le_bytes()) {
        (7, [architecture, ..]) | (8, [_, architecture, ..]) => u32::from(architecture),
        _ => return Ok(()),
    };
    ensure!(architecture == target.architecture, "holds code for sm_{architecture}");
    Ok(())
}

/// Whether a cubin defines neither a function nor a variable.
pub(super) fn defines_nothing(code: &[u8]) -> bool {
    let has_definitions = |section: &elf::Section| {
        let is_data = [&b".nv.global"[..], b".nv.constant"].iter().any(|prefix| section.name.starts_with(prefix));
        section.size > 0 && (is_data || section.has_flag(SHF_EXECINSTR))
    };
    Elf::parse(code).is_ok_and(|cubin| !cubin.sections.iter().any(has_definitions))
}
