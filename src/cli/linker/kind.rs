//! What a call to the linker is for. `ld.lld` gets every kind, and most device links do not say which they are.

use std::path::Path;

use object::elf;

use crate::toolchain::link_line::LinkLine;
use crate::toolchain::sniff::first_object_head;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkKind {
    /// No link at all: a build system wants the version, the help or the verdict on an option.
    Probe,
    Device,
    Host,
    /// No input is an ELF file: they are bitcode or scripts, or damaged, or missing.
    Unknown,
}

impl LinkKind {
    pub fn of(line: &LinkLine) -> Self {
        // Meson asks for the version in the middle of a whole link line.
        if line.has(&["version", "help"]) || (line.inputs().next().is_none() && !line.has(&["l", "library"])) {
            return Self::Probe;
        }
        let mut emulations =
            line.values(&["m"]).filter(|name| name.as_encoded_bytes().windows(3).any(|part| part == b"elf"));
        if let Some(emulation) = emulations.next() {
            return if emulation == "elf64_amdgpu" { Self::Device } else { Self::Host };
        }
        if line.values(&["plugin-opt"]).any(|option| option.as_encoded_bytes().starts_with(b"mcpu=gfx")) {
            return Self::Device;
        }
        // After `-b binary`, a code object is only data to embed.
        if line.has(&["b", "format"]) {
            return Self::Host;
        }
        // With both ends looked at, a stray host object among kernels is reported as such.
        let inputs: Vec<_> = line.inputs().map(|(_, path)| path).collect();
        match inputs.iter().copied().find_map(machine) {
            None => Self::Unknown,
            Some(elf::EM_AMDGPU) => Self::Device,
            Some(_) if inputs.iter().copied().rev().find_map(machine) == Some(elf::EM_AMDGPU) => Self::Device,
            Some(_) => Self::Host,
        }
    }
}

fn machine(path: &Path) -> Option<u16> {
    let head = first_object_head(path);
    let field = head.strip_prefix(&elf::ELFMAG)?.get(14..16)?;
    Some(u16::from_le_bytes([field[0], field[1]]))
}
