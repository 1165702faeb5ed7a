//! The device code in a file, and the same file with some of that code replaced.
//!
//! [`find`] recognises a file by its content: bundles, a bare code object, a host object, a static archive, a shared
//! library or an executable. It reads tables and headers, and no payload.

mod dependencies;
mod loose;
mod offload_binary;
mod piece;
mod region;
mod sections;
mod static_archive;
mod surroundings;
mod sycl;

use std::ops::Range;

use anyhow::{Context, Result};

pub use dependencies::{Dependencies, dependencies};
pub use piece::{Kind, Piece};
pub use surroundings::same_bytes;

use super::elf::{self, Elf, Revision};
use super::entry_id::DEVICE_PREFIX;
use super::{archive, bitcode, kernel};
use crate::io::Joined;
use region::Region;

/// How many of a file's first bytes [`may_hold_code`] and [`blind_spot`] need.
pub const SNIFF_SIZE: usize = elf::Header::LONGEST;

pub struct DeviceCode<'a> {
    /// In file order.
    pub pieces: Vec<Piece<'a>>,
    holder: Holder<'a>,
}

pub struct Replacement<'a> {
    pub bytes: Joined<'a>,
    pub compressed: bool,
}

/// What lies around the pieces.
enum Holder<'a> {
    Nothing,
    /// Only these pieces, with zeros between.
    Loose(Range<usize>),
    Host(Elf<'a>, Vec<Region<'a>>),
    Archive(&'a [u8], Vec<Member<'a>>),
}

struct Member<'a> {
    name: &'a [u8],
    offset: usize,
    bytes: &'a [u8],
    holder: Holder<'a>,
}

/// False for the start of a file in which [`find`] would find nothing.
pub fn may_hold_code(start: &[u8]) -> bool {
    start.starts_with(&object::elf::ELFMAG)
        || start.starts_with(offload_binary::MAGIC)
        || archive::is_archive(start)
        || loose::starts_bundle(start)
}

/// For the start of a file that may have device code where [`find`] cannot look: why it cannot.
pub fn blind_spot(start: &[u8]) -> Option<&'static str> {
    if start.starts_with(&object::archive::THIN_MAGIC) {
        Some("it is a thin archive, whose members are files of their own")
    } else if start.starts_with(bitcode::MAGIC) {
        Some("it is LLVM bitcode (-flto), whose device code can be reached only after the link")
    } else {
        elf::Header::read(start).filter(|header| !header.has_section_table()).map(|_| "it has no section headers")
    }
}

/// Fails only for a damaged file. Any other kind of file has no pieces.
pub fn find(file: &[u8]) -> Result<DeviceCode<'_>> {
    let mut pieces = Vec::new();
    let holder = if archive::is_archive(file) { scan_archive(file, &mut pieces)? } else { scan(file, &mut pieces)? };
    Ok(DeviceCode { pieces, holder })
}

fn scan<'a>(file: &'a [u8], pieces: &mut Vec<Piece<'a>>) -> Result<Holder<'a>> {
    let first = pieces.len();
    if loose::starts_bundle(file) {
        loose::scan(file, pieces)?;
    } else if file.starts_with(offload_binary::MAGIC) {
        offload_binary::scan(file, 0, pieces)?;
    } else if let Some(header) = elf::Header::read(file).filter(elf::Header::is_64_bit_little_endian) {
        if header.machine != object::elf::EM_AMDGPU {
            let elf = Elf::parse(file)?;
            let regions = sections::scan(&elf, pieces)?;
            return Ok(if pieces.len() == first { Holder::Nothing } else { Holder::Host(elf, regions) });
        }
        let target = kernel::Target::read(file).ok().and_then(kernel::Target::id).unwrap_or_default();
        pieces.push(Piece::single(Kind::CodeObject, 0, file, format!("{DEVICE_PREFIX}{target}")));
    } else {
        return Ok(Holder::Nothing);
    }
    Ok(Holder::Loose(first..pieces.len()))
}

fn scan_archive<'a>(file: &'a [u8], pieces: &mut Vec<Piece<'a>>) -> Result<Holder<'a>> {
    let mut members = Vec::new();
    for archive::Member { name, content } in archive::members(file)? {
        // The members of a thin archive are files of their own.
        let Some((offset, bytes)) = content else { continue };
        let first = pieces.len();
        let holder = scan(bytes, pieces).with_context(|| format!("member {}", name.escape_ascii()))?;
        for piece in &mut pieces[first..] {
            piece.member = Some(name);
            piece.range = piece.range.start + offset..piece.range.end + offset;
        }
        members.push(Member { name, offset, bytes, holder });
    }
    if let Err(reason) = static_archive::ensure_regular(file) {
        pieces.iter_mut().for_each(|piece| piece.pinned = Some(reason.to_string()));
    }
    Ok(Holder::Archive(file, members))
}

impl<'a> DeviceCode<'a> {
    /// Whether this is a shared library or executable, in which device code can shrink but not grow.
    pub fn is_linked(&self) -> bool {
        matches!(&self.holder, Holder::Host(elf, _) if !elf.is_relocatable())
    }

    /// Whether the file is nothing but device code.
    pub fn is_loose(&self) -> bool {
        matches!(self.holder, Holder::Loose(_))
    }

    /// The new file, given one item for each piece: `None` for one that is pinned or stays. An error says why this
    /// file's layout does not allow it.
    pub fn rewrite(&self, mut replacements: Vec<Option<Replacement<'a>>>) -> Result<Joined<'a>> {
        self.rewrite_holder(&self.holder, &mut replacements)?.context("nothing in it can be replaced")
    }

    fn rewrite_holder(
        &self,
        holder: &Holder<'a>,
        replacements: &mut [Option<Replacement<'a>>],
    ) -> Result<Option<Joined<'a>>> {
        match holder {
            Holder::Nothing => Ok(None),
            Holder::Loose(range) => {
                let packed = region::pack(&self.pieces[range.clone()], &mut replacements[range.clone()], usize::MAX);
                Ok(packed.map(|packed| packed.content))
            }
            Holder::Host(elf, regions) => {
                let mut revision = Revision::of(elf);
                let mut sections = Vec::new();
                for region in regions {
                    sections.extend(region.repack(elf, &self.pieces, replacements, &mut revision.edits)?);
                }
                (!sections.is_empty()).then(|| elf::resize(revision, sections)).transpose()
            }
            Holder::Archive(file, members) => {
                let mut replaced = Vec::new();
                for member in members {
                    let content = self.rewrite_holder(&member.holder, replacements);
                    let content = content.with_context(|| format!("member {}", member.name.escape_ascii()))?;
                    replaced
                        .extend(content.map(|content| (member.offset..member.offset + member.bytes.len(), content)));
                }
                (!replaced.is_empty()).then(|| static_archive::rewrite(file, replaced)).transpose()
            }
        }
    }
}
