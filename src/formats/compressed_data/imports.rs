//! The instructions through which a library calls the functions that open a file or return its size.
//!
//! Each reads the function's address from a slot of the global offset table: in the PLT, or at every call in a library
//! that was built with `-fno-plt`. They are redirected in the ways that linkers relax the same instructions.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use object::elf::SHF_EXECINSTR;

use crate::formats::elf::{Elf, imported_slots};

/// The entry points of `hook.c`, in the order of its table.
#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    OpenIfstreamByText,
    OpenIfstreamByString,
    OpenFilebufByText,
    OpenFilebufByString,
    FileSize,
    Stat,
    StatVersioned,
}

impl Hook {
    pub fn for_symbol(name: &[u8]) -> Option<Self> {
        let name = str::from_utf8(name).ok()?;
        let opener = |class: &str, by_text, by_string| {
            let member = name.strip_prefix(class)?.strip_suffix("St13_Ios_Openmode")?;
            let parameters = member.strip_prefix("C1").or(member.strip_prefix("4open"))?;
            let takes_string = ["ERKNSt7__cxx1112basic_string", "ERKSs", "INSt10filesystem"];
            let takes_string = takes_string.iter().any(|start| parameters.starts_with(start));
            if parameters == "EPKc" { Some(by_text) } else { takes_string.then_some(by_string) }
        };
        let sizes = ["_ZNSt10filesystem9file_sizeE", "_ZNSt12experimental10filesystem2v19file_sizeE"];
        match name {
            "stat" | "stat64" => Some(Self::Stat),
            "__xstat" | "__xstat64" => Some(Self::StatVersioned),
            _ if sizes.iter().any(|start| name.starts_with(start)) => Some(Self::FileSize),
            _ if name.starts_with("_ZN5boost10filesystem6detail9file_sizeE") => Some(Self::FileSize),
            _ => opener(IFSTREAM, Self::OpenIfstreamByText, Self::OpenIfstreamByString)
                .or_else(|| opener(FILEBUF, Self::OpenFilebufByText, Self::OpenFilebufByString)),
        }
    }

    pub fn opens(self) -> bool {
        !matches!(self, Self::FileSize | Self::Stat | Self::StatVersioned)
    }
}

const IFSTREAM: &str = "_ZNSt14basic_ifstreamIcSt11char_traitsIcEE";
const FILEBUF: &str = "_ZNSt13basic_filebufIcSt11char_traitsIcEE";

/// An opcode, a ModRM byte and a 32-bit distance.
pub const INSTRUCTION_SIZE: usize = 6;
pub type Instruction = [u8; INSTRUCTION_SIZE];

pub struct Import {
    pub hook: Hook,
    pub slot: usize,
    /// The instructions that read the slot, each with its address.
    pub uses: Vec<(usize, Instruction)>,
}

/// Returns the imports that need a hook, in the order of their slots.
pub fn find(elf: &Elf) -> Result<Vec<Import>> {
    let (mut imports, mut outside_plt) = (BTreeMap::new(), BTreeSet::new());
    for slot in imported_slots(elf)? {
        if let Some(hook) = Hook::for_symbol(slot.name) {
            imports.insert(slot.address, Import { hook, slot: slot.address, uses: Vec::new() });
            outside_plt.extend((!slot.is_for_plt).then_some(slot.address));
        }
    }
    for section in elf.sections.iter().filter(|section| section.has_flag(SHF_EXECINSTR)) {
        let is_plt = section.name.starts_with(b".plt");
        let code = if is_plt || !outside_plt.is_empty() { elf.bytes(section) } else { &[] };
        for at in memchr::memchr2_iter(0xff, 0x8b, code) {
            let Some(&instruction) = code[at..].first_chunk() else { break };
            let has_wide_prefix = matches!(code[..at].last(), Some(0x48 | 0x4c));
            let address = section.address + at;
            let slot = slot_read_by(instruction, address).filter(|_| instruction[0] == 0xff || has_wide_prefix);
            let slot = slot.filter(|slot| is_plt || outside_plt.contains(slot));
            if let Some(import) = slot.and_then(|slot| imports.get_mut(&slot)) {
                import.uses.push((address, instruction));
            }
        }
    }
    ensure!(imports.values().all(|import| !import.uses.is_empty()), "it calls its imports in an unknown way");
    Ok(imports.into_values().collect())
}

/// Recognises `call *SLOT(%rip)`, `jmp *SLOT(%rip)` and `mov SLOT(%rip), %reg`.
fn slot_read_by([opcode, mod_rm, distance @ ..]: Instruction, address: usize) -> Option<usize> {
    let reads_slot = matches!((opcode, mod_rm), (0xff, 0x15 | 0x25)) || (opcode == 0x8b && mod_rm & 0xc7 == 0x05);
    reads_slot
        .then(|| address.wrapping_add(INSTRUCTION_SIZE).wrapping_add_signed(i32::from_le_bytes(distance) as isize))
}

/// Returns the instruction that uses `target` where the one at `address` used its slot's content.
pub fn redirected(old: Instruction, address: usize, target: usize) -> Result<Instruction> {
    let operand = |length: usize| distance(address.wrapping_add(length), target);
    Ok(match old {
        [0xff, 0x25, ..] => operand(5).map(|[a, b, c, d]| [0xe9, a, b, c, d, 0x90])?,
        [0xff, ..] => operand(6).map(|[a, b, c, d]| [0x67, 0xe8, a, b, c, d])?,
        [_, mod_rm, ..] => operand(6).map(|[a, b, c, d]| [0x8d, mod_rm, a, b, c, d])?,
    })
}

/// The 32-bit operand that leads from the end of an instruction to `target`.
pub fn distance(end: usize, target: usize) -> Result<[u8; 4]> {
    let distance = i32::try_from(target.wrapping_sub(end) as isize).ok();
    Ok(distance.context("it spans more than 2 GiB of addresses")?.to_le_bytes())
}
