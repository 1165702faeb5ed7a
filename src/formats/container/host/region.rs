//! A section of which every byte and every reference is accounted for, so that its pieces can be replaced and moved.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::openmp::{self, Registration};
use crate::base::Source;
use crate::formats::bundle;
use crate::formats::container::code::{DeviceCode, Replacement};
use crate::formats::container::loose::{RevisedRange, Sequence};
use crate::formats::container::sections::{self, HEADER_BYTES_SEARCHED, HIP_SECTION, OFFLOAD_SECTIONS};
use crate::formats::edits::Edits;
use crate::formats::elf::code_references;
use crate::formats::elf::pointers::{self, Pointer, References};
use crate::formats::elf::{self, DefinedSymbol, Elf, NewSection, Section};
use crate::formats::x86::WantedAddresses;

/// What a SYCL record says of a plain image. The runtime works the format out, as it does after inflating one.
pub const UNSTATED_FORMAT: u8 = 0;
pub const COMPRESSED_FORMAT: u8 = 4;

pub fn is_device_section(section: &Section) -> bool {
    let is_offload_section = OFFLOAD_SECTIONS.contains(&section.name);
    let is_named =
        is_offload_section || section.name == HIP_SECTION || section.name.starts_with(bundle::MAGIC.as_bytes());
    // A separate debug file keeps the section's header and none of its bytes. Pruning can leave one empty.
    is_named && section.is_in_file() || is_offload_section && section.size == 0
}

/// What the pointer at `slot` is for, and for which piece, as an offset in the section.
pub struct Claim {
    pub slot: usize,
    pub piece_start: usize,
    pub role: PointerRole,
}

#[derive(Clone, Copy)]
pub enum PointerRole {
    /// The pointer that the runtime gets. A SYCL record also says whether the piece is compressed.
    Registration {
        format_field: Option<usize>,
    },
    End,
    Listing {
        size_field: usize,
    },
}

impl Claim {
    pub fn start(slot: usize, piece_start: usize) -> Self {
        Self { slot, piece_start, role: PointerRole::Registration { format_field: None } }
    }
}

pub struct CodePointer<'a> {
    pub pointer: Pointer<'a>,
    pub role: PointerRole,
    /// Counted from the region's first.
    pub piece: usize,
}

pub struct Region<'a> {
    pub section: usize,
    /// Indices among the pieces of the whole file.
    pub pieces: Range<usize>,
    pub links: Vec<CodePointer<'a>>,
    pub symbols: Vec<(DefinedSymbol<'a>, Named)>,
    /// Only for offload binaries, which have no links, and which alone can be removed.
    pub openmp: Option<Registration<'a>>,
}

/// What a symbol stands for.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
pub enum Named {
    Section,
    Piece(usize),
    SectionEnd,
}

impl<'a> Region<'a> {
    /// For the section that holds `all_pieces[first..]`. Fails with the reason why they must stay as they are.
    pub fn new(
        elf: &Elf,
        index: usize,
        all_pieces: &[DeviceCode],
        first: usize,
        mut references: References<'a>,
        claims: Vec<Claim>,
    ) -> Result<Self> {
        let (section, pieces) = (&elf.sections[index], &all_pieces[first..]);
        let name = section.display_name();
        ensure!(sections::holds_only(elf.file, section.range(), pieces), "section {name} holds other data too");
        let piece_at = |start| sections::piece_at(pieces, section.offset + start);
        let unknown_reference = || format!("something other than the runtime's tables refers to section {name}");
        let holds_offload_binaries = OFFLOAD_SECTIONS.contains(&section.name);
        let openmp =
            holds_offload_binaries.then(|| openmp::registration(elf, index, pieces, &mut references)).transpose()?;
        ensure!(!references.has_others, unknown_reference());

        let claims: HashMap<usize, Claim> = claims.into_iter().map(|claim| (claim.slot, claim)).collect();
        let mut links = Vec::new();
        let mut registered = vec![holds_offload_binaries; pieces.len()];
        let ends_of_arrays = ends_of_earlier_arrays(elf, section, &references, |slot| claims.contains_key(&slot))?;
        for pointer in references.pointers {
            let Some(claim) = claims.get(&pointer.slot) else {
                let is_next_section = pointer.target == section.size && is_boundary(elf, section);
                let is_number = !pointer.is_certain() && piece_at(pointer.target).is_none();
                ensure!(is_next_section || is_number || ends_of_arrays.contains(&pointer.slot), unknown_reference());
                continue;
            };
            let piece = piece_at(claim.piece_start).with_context(unknown_reference)?;
            registered[piece] |= matches!(claim.role, PointerRole::Registration { .. });
            links.push(CodePointer { pointer, role: claim.role, piece });
        }
        ensure!(!registered.contains(&false), "section {name} holds a bundle that the program does not register");

        let mut symbols = Vec::new();
        for symbol in references.symbols {
            let offset = symbol.value().wrapping_sub(pointers::base(elf, section)) as usize;
            // Linkers file such symbols as `_end` under the nearest section.
            if offset > section.size && !elf.is_relocatable() || offset == section.size && is_boundary(elf, section) {
                continue;
            }
            let named = match piece_at(offset.min(section.size)) {
                _ if symbol.names_section() || section.size == 0 => (offset == 0).then_some(Named::Section),
                None if offset == section.size && !elf.is_relocatable() => Some(Named::SectionEnd),
                piece => piece.map(Named::Piece),
            };
            symbols.push((symbol, named.with_context(unknown_reference)?));
        }
        Ok(Self { section: index, pieces: first..all_pieces.len(), links, symbols, openmp })
    }

    /// Packs the pieces together with their replacements, and records in `edits` what must follow them.
    pub fn repack<'s>(
        &self,
        elf: &Elf,
        pieces: &'s [DeviceCode],
        replacements: &mut [Option<Replacement<'s>>],
        edits: &mut Edits,
    ) -> Result<Option<NewSection<'s>>> {
        let (pieces, replacements) = (&pieces[self.pieces.clone()], &mut replacements[self.pieces.clone()]);
        if replacements.iter().all(Option::is_none) {
            return Ok(None);
        }
        let section = &elf.sections[self.section];
        let base = pointers::base(elf, section);
        // A linked section starts where it does; aligning further than that would gain nothing.
        let most = if elf.is_relocatable() { usize::MAX } else { section.alignment.max(1) };
        let plan = self.openmp.as_ref().map(|openmp| openmp.tables.plan(pieces, replacements)).transpose()?;
        let packed = Sequence::of(pieces, replacements, most);
        ensure!(
            elf.is_relocatable() || packed.content.size() > 0,
            "section {} would be left empty",
            section.display_name()
        );
        ensure!(
            elf.is_relocatable() || !self.is_used_by_code(elf, pieces),
            "its own code refers to section {}, and may read what is there",
            section.display_name()
        );

        let earlier_by =
            elf::start_shift(elf, section, packed.content.size() as usize, packed.alignment, is_device_section);
        let new_base = base.saturating_add_signed(-earlier_by as i64);

        let mut symbol_values = HashMap::new();
        for (symbol, named) in &self.symbols {
            let (offset, place) = match *named {
                Named::Section => (0, None),
                Named::Piece(piece) => (packed.places[piece].symbol_offset() as u64, Some(&packed.places[piece])),
                Named::SectionEnd => (packed.content.size(), None),
            };
            let value = new_base + offset;
            symbol_values.insert(symbol.value_field(), value);
            edits.set_word(symbol.value_field(), value);
            if let Some(place) = place.filter(|place| symbol.size() != 0 && place.now_compressed.is_some()) {
                edits.set_word(symbol.size_field(), place.range.len() as u64);
            }
        }
        let symbol_value =
            |symbol: &DefinedSymbol| symbol_values.get(&symbol.value_field()).copied().unwrap_or(symbol.value());
        if let Some((openmp, plan)) = self.openmp.as_ref().zip(plan) {
            let targets = plan.apply(&packed.places, edits);
            for pointer in &openmp.pointers {
                pointer.redirect(elf, base, new_base + targets[&pointer.slot] as u64, symbol_value, edits);
            }
        }
        for CodePointer { pointer, role, piece } in &self.links {
            let RevisedRange { range, now_compressed } = &packed.places[*piece];
            let target = if matches!(role, PointerRole::End) { range.end } else { range.start };
            pointer.redirect(elf, base, new_base + target as u64, symbol_value, edits);
            match (*role, *now_compressed) {
                (PointerRole::Registration { format_field: Some(field) }, Some(compressed)) => {
                    edits.overwrite(field, &[if compressed { COMPRESSED_FORMAT } else { UNSTATED_FORMAT }]);
                }
                (PointerRole::Listing { size_field }, Some(_)) => edits.set_word(size_field, range.len() as u64),
                _ => {}
            }
        }
        Ok(Some(NewSection { index: self.section, content: packed.content, alignment: packed.alignment, earlier_by }))
    }

    /// Compilers let code reach a bundle only through its wrapper, but `-fgpu-rdc` gives the bundle a name as well.
    fn is_used_by_code(&self, elf: &Elf, pieces: &[DeviceCode]) -> bool {
        if elf.header.machine != object::elf::EM_X86_64 {
            return self.symbols.iter().any(|(symbol, _)| !symbol.is_local());
        }
        let section = &elf.sections[self.section];
        let named: HashSet<_> = self.symbols.iter().map(|&(_, named)| named).collect();
        let mut targets = Vec::new();
        for (index, piece) in pieces.iter().enumerate() {
            let start = section.address + (piece.offset - section.offset);
            let is_bundle = piece.form.storage(piece).is_bundle();
            let header_end = start + if is_bundle { HEADER_BYTES_SEARCHED.min(piece.stored.len()) } else { 1 };
            let is_named = is_bundle && named.contains(&Named::Piece(index));
            targets.push(WantedAddresses { addresses: start..header_end, is_named });
            let plain_entries = piece.entries.iter().filter(|row| row.size > 0 && is_named && !piece.is_compressed());
            let starts = plain_entries.map(|row| start + row.offset as usize).filter(|&entry| entry >= header_end);
            targets.extend(starts.map(|entry| WantedAddresses { addresses: entry..entry + 1, is_named: false }));
        }
        let end = section.addresses().end;
        targets.extend(
            named.contains(&Named::SectionEnd).then_some(WantedAddresses { addresses: end..end + 1, is_named: false }),
        );
        // Code that walks an array of the section before may take the address of its end.
        targets.retain(|target| {
            target.is_named || target.addresses.start != section.address || previous_section(elf, section).is_none()
        });
        targets.sort_by_key(|target| target.addresses.start);
        code_references::any(elf, &targets)
    }
}

/// Whether the end of `section` is also the start of another, or the end of all that is loaded.
fn is_boundary(elf: &Elf, section: &Section) -> bool {
    let end = section.addresses().end;
    let later = elf.sections.iter().filter(|other| other.has_flag(object::elf::SHF_ALLOC) && other.address >= end);
    !elf.is_relocatable() && later.map(|other| other.address).min().is_none_or(|next| next == end)
}

/// The index of the section that ends right where `section` starts.
fn previous_section(elf: &Elf, section: &Section) -> Option<usize> {
    let abuts = |other: &Section| {
        other.is_in_file() && other.has_flag(object::elf::SHF_ALLOC) && other.addresses().end == section.address
    };
    elf.sections.iter().position(abuts).filter(|_| !elf.is_relocatable())
}

/// The slots of the pointers to the start of `section` that belong to a pair of bounds in the section before it.
/// An empty array can be the last thing there.
fn ends_of_earlier_arrays(
    elf: &Elf,
    section: &Section,
    references: &References,
    is_claimed: impl Fn(usize) -> bool,
) -> Result<HashSet<usize>> {
    let at_start = references.pointers.iter().filter(|pointer| pointer.target == 0 && !is_claimed(pointer.slot));
    let slots: HashSet<_> = at_start.map(|pointer| pointer.slot).collect();
    let Some(previous) = previous_section(elf, section).filter(|_| !slots.is_empty()) else {
        return Ok(HashSet::new());
    };
    let begins = pointers::find(elf, previous)?.pointers.into_iter().map(|pointer| pointer.slot);
    let pairs = begins.filter(|&begin| !is_claimed(begin) && slots.contains(&(begin + 8)));
    Ok(pairs.flat_map(|begin| [begin, begin + 8]).collect())
}
