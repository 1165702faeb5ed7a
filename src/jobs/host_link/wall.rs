//! Getting a link past the 2 GiB wall.
//!
//! Linkers put device code among the read-only data, between code and data that reach each other through 32-bit
//! offsets. Device code itself is reached only through 64-bit pointers, so it can lie anywhere. GNU ld and lld take a
//! script that moves it behind everything else. gold and mold do not, and get compressed copies of their inputs.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use memchr::memmem;
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, ReadCache, ReadRef, elf};

use super::Family;
use super::inputs::{File, Inputs};
use crate::formats::{bitcode, span};
use crate::io::{Input, quoted};
use crate::jobs::shrink::{self, Compression, Outcome};
use crate::toolchain::link_line::LinkLine;
use crate::toolchain::revised_line::RevisedLine;
use crate::toolchain::{RealTool, peek};

const WALL: u64 = 2 << 30;
/// Leaves room for padding and for the tables that the linker adds.
const NEAR_THE_WALL: u64 = WALL / 8 * 7;
/// From here on, the wall is named as the cause of a failure.
const AT_THE_WALL: u64 = WALL - (16 << 20);

/// Inputs smaller than this in all are not looked into. Zero-filled data takes no room in a file, so a link that is
/// known to be for a GPU gets the lower bound.
const WORTH_A_SURVEY: u64 = 1 << 30;
const WORTH_A_SURVEY_WITH_A_RUNTIME: u64 = 128 << 20;

const HIP_SECTION: &str = ".hip_fatbin";
const SYCL_SECTION_PREFIX: &str = "__CLANG_OFFLOAD_BUNDLE__sycl-";

/// Why a link will probably fail in spite of us.
pub struct PastTheWall {
    pub device_bytes: u64,
    /// What kept us from moving or shrinking the device code, as a clause.
    pub obstacle: String,
}

#[derive(Default)]
pub(super) struct Room {
    /// By compressing inputs.
    pub saved_bytes: u64,
    pub past_the_wall: Option<PastTheWall>,
}

/// Revises the line if its inputs come near the wall.
pub(super) fn make_room(
    linker: &RealTool,
    line: &LinkLine,
    inputs: &Inputs,
    compression: Option<&Compression>,
    revised: &mut RevisedLine,
) -> Result<Room> {
    let files = inputs.linked_in();
    let least = if inputs.has_runtime { WORTH_A_SURVEY_WITH_A_RUNTIME } else { WORTH_A_SURVEY };
    if files.iter().map(|file| file.size).sum::<u64>() < least {
        return Ok(Room::default());
    }
    let mut survey = Survey::default();
    let carriers: Vec<_> = files.into_iter().filter(|file| survey.add_file(file)).collect();
    if carriers.is_empty() || survey.loaded_bytes() < NEAR_THE_WALL {
        return Ok(Room::default());
    }

    let scripts: Vec<_> = line.values(&["T", "script"]).map(|path| fs::read(path).unwrap_or_default()).collect();
    let mentions = |script: &[u8], word: &str| memmem::find(script, word.as_bytes()).is_some();
    if scripts.iter().any(|script| survey.sections.iter().all(|section| mentions(script, section))) {
        return Ok(Room::default());
    }
    let can_insert = scripts.iter().all(|script| mentions(script, ".bss") || mentions(script, "INSERT"));
    let cannot_move = match Family::of(linker) {
        Some(Family::Gnu | Family::Lld) if can_insert => {
            let script = revised.write("device-code-last.ld", survey.script())?;
            revised.prepend(vec!["-T".into(), script.into()]);
            return Ok(Room::default());
        }
        Some(Family::Gnu | Family::Lld) => "the linker script has no .bss to put it after",
        _ => "this linker cannot move it aside",
    };

    let (saved, why_plain) = match compression {
        Some(compression) => compress_inputs(&carriers, inputs, compression, revised)?,
        None => (0, Some("FATLINK_HOST_COMPRESS is 0".to_owned())),
    };
    let obstacle = match why_plain {
        Some(reason) => format!("{cannot_move}, nor was it compressed ({reason})"),
        None => format!("{cannot_move}, nor does it compress enough"),
    };
    let still_past = survey.loaded_bytes().saturating_sub(saved) >= AT_THE_WALL;
    let device_bytes = survey.device_bytes.saturating_sub(saved);
    Ok(Room { saved_bytes: saved, past_the_wall: still_past.then_some(PastTheWall { device_bytes, obstacle }) })
}

/// Gives the bytes saved, and the first reason why a file was left as it is.
fn compress_inputs(
    carriers: &[&File],
    inputs: &Inputs,
    compression: &Compression,
    revised: &mut RevisedLine,
) -> Result<(u64, Option<String>)> {
    let (mut saved, mut why_plain) = (0, None);
    let mut copies: HashMap<_, PathBuf> = HashMap::new();
    for File { path, words, .. } in carriers {
        if words.is_none() {
            why_plain.get_or_insert(format!("only a thin archive or a script names {}", quoted(path)));
            continue;
        }
        let copy = revised.temporary(path.file_name().unwrap_or_default(), vec![path.clone()])?;
        let outcome = shrink::compress_to(path, &copy, compression);
        // The estimate is an upper bound, so the link may succeed without this file's help.
        match outcome.unwrap_or_else(|error| Outcome::Skipped(format!("{error:#}"))) {
            Outcome::Rewritten { before, after, .. } => {
                saved += before.saturating_sub(after);
                copies.insert(path, copy);
            }
            Outcome::Skipped(reason) => _ = why_plain.get_or_insert(format!("{}: {reason}", quoted(path))),
            Outcome::NoDeviceCode => _ = why_plain.get_or_insert(format!("{} is LTO bitcode", quoted(path))),
            Outcome::Unchanged | Outcome::Removed { .. } => {}
        }
    }
    for file in &inputs.files {
        if let Some((words, copy)) = file.words.clone().zip(copies.get(&file.path)) {
            revised.replace(words, copy.clone());
        }
    }
    Ok((saved, why_plain))
}

/// An upper bound on what the output loads: it counts members and sections that the linker may leave out.
#[derive(Default)]
struct Survey {
    device_bytes: u64,
    host_bytes: u64,
    /// The names of those that hold device code.
    sections: BTreeSet<String>,
}

impl Survey {
    fn loaded_bytes(&self) -> u64 {
        self.device_bytes.saturating_add(self.host_bytes)
    }

    /// Reads section tables only. Tells whether the file has device code.
    fn add_file(&mut self, file: &File) -> bool {
        let before = self.device_bytes;
        if let Some(opened) = peek::open_regular(&file.path) {
            let ranges: Vec<_> = match ArchiveFile::parse(&ReadCache::new(&opened)) {
                Ok(archive) => {
                    let members = archive.members().map_while(Result::ok);
                    members.filter(|member| !member.is_thin()).map(|member| member.file_range()).collect()
                }
                Err(_) => vec![(0, file.size)],
            };
            for (offset, size) in ranges {
                let cache = ReadCache::new(&opened);
                let object = cache.range(offset, size);
                if object.read_bytes_at(0, 4) == Ok(bitcode::MAGIC) {
                    self.add_bitcode(file, offset, size);
                } else {
                    self.add_object(object);
                }
            }
        }
        self.device_bytes > before
    }

    fn add_object<'data>(&mut self, object: impl ReadRef<'data>) -> Option<()> {
        let header = elf::FileHeader64::<Endianness>::parse(object).ok()?;
        let endian = header.endian().ok().filter(|&endian| header.e_type(endian) == elf::ET_REL)?;
        let sections = header.sections(endian, object).ok()?;
        for section in sections.iter().filter(|section| section.sh_flags(endian) & u64::from(elf::SHF_ALLOC) != 0) {
            let size = section.sh_size(endian);
            // Each name costs a read, and most sections are code or are tiny.
            let may_be_device_code = size >= 1024 && section.sh_flags(endian) & u64::from(elf::SHF_EXECINSTR) == 0;
            let name = may_be_device_code.then(|| str::from_utf8(sections.section_name(endian, section).ok()?).ok());
            match name.flatten().filter(|name| is_device_section(name)) {
                Some(name) => self.add_device_code(name, size),
                None => self.host_bytes = self.host_bytes.saturating_add(size),
            }
        }
        Some(())
    }

    /// Under LTO a bundle is a constant in the bitcode, whose string table has the section's name.
    fn add_bitcode(&mut self, file: &File, offset: u64, size: u64) -> Option<()> {
        let whole = Input::open(&file.path).ok()?;
        match memmem::rfind(span(&whole, offset, size)?, HIP_SECTION.as_bytes()) {
            Some(_) => self.add_device_code(HIP_SECTION, size),
            None => self.host_bytes = self.host_bytes.saturating_add(size),
        }
        Some(())
    }

    fn add_device_code(&mut self, section: &str, size: u64) {
        self.device_bytes = self.device_bytes.saturating_add(size);
        self.sections.insert(section.to_owned());
    }

    fn script(&self) -> String {
        let sections: String = self.sections.iter().map(|name| format!("  {name} : {{ *({name}) }}\n")).collect();
        format!("SECTIONS {{\n{sections}}} INSERT AFTER .bss;\n")
    }
}

/// The name goes into a script, so it may hold nothing that would mean something there.
fn is_device_section(name: &str) -> bool {
    let is_plain = |target: &str| target.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    name == HIP_SECTION || name.strip_prefix(SYCL_SECTION_PREFIX).is_some_and(is_plain)
}
