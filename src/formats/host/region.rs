//! A section of which every byte and every reference is accounted for, so that its pieces can be replaced and moved.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::Replacement;
use super::edits::Edits;
use super::elf::{Elf, Symbol, is_zero};
use super::piece::{Kind, Piece};
use super::pointers::{self, Form, Pointer, References};
use super::{linked, sycl};
use crate::formats::bundle::binary::PAGE;
use crate::io::{Joined, Source};

const COMPRESSED_BUNDLE_ALIGNMENT: usize = 8;
const PLAIN_IMAGE_ALIGNMENT: usize = 16;

/// What the pointer at `slot` is for, and for which piece, as an offset in the section.
pub struct Claim {
    pub slot: usize,
    pub piece_start: usize,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub enum Role {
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
        Self { slot, piece_start, role: Role::Registration { format_field: None } }
    }
}

pub struct Link {
    pub pointer: Pointer,
    pub role: Role,
    /// Counted from the region's first.
    pub piece: usize,
}

pub struct Region {
    pub section: usize,
    /// Indices among the pieces of the whole file.
    pub pieces: Range<usize>,
    pub links: Vec<Link>,
    /// Each with the piece that it names, unless it names the section.
    pub symbols: Vec<(Symbol, Option<usize>)>,
}

pub struct NewSection<'a> {
    pub index: usize,
    pub content: Joined<'a>,
    pub alignment: usize,
    /// How much earlier it starts than the old one.
    pub lead: usize,
}

impl Region {
    /// For the section that holds `all_pieces[first..]`. Fails with the reason why they must stay as they are.
    pub fn new(
        elf: &Elf,
        index: usize,
        all_pieces: &[Piece],
        first: usize,
        references: References,
        claims: Vec<Claim>,
    ) -> Result<Self> {
        let (section, pieces) = (&elf.sections[index], &all_pieces[first..]);
        let name = section.display_name();
        let mut end = section.offset;
        for range in pieces.iter().map(|piece| &piece.range).chain([&(section.range().end..0)]) {
            ensure!(is_zero(&elf.file[end..range.start]), "section {name} holds other data too");
            end = range.end;
        }
        let piece_at = |start| pieces.binary_search_by_key(&(section.offset + start), |piece| piece.range.start).ok();
        let unknown_reference = || format!("something other than the runtime's tables refers to section {name}");
        ensure!(!references.has_others, unknown_reference());

        let claims: HashMap<usize, Claim> = claims.into_iter().map(|claim| (claim.slot, claim)).collect();
        let mut links = Vec::new();
        let mut registered = vec![false; pieces.len()];
        for pointer in references.pointers {
            let Some(claim) = claims.get(&pointer.slot) else {
                let is_next_section = pointer.target == section.size && !elf.is_relocatable();
                let is_number = matches!(pointer.form, Form::Guessed) && piece_at(pointer.target).is_none();
                ensure!(is_next_section || is_number, unknown_reference());
                continue;
            };
            let piece = piece_at(claim.piece_start).with_context(unknown_reference)?;
            registered[piece] |= matches!(claim.role, Role::Registration { .. });
            links.push(Link { pointer, role: claim.role, piece });
        }
        ensure!(!registered.contains(&false), "section {name} holds a bundle that the program does not register");

        let mut symbols = Vec::new();
        for symbol in references.symbols {
            let offset = symbol.value.wrapping_sub(pointers::base(elf, section)) as usize;
            // Linkers file such symbols as `_end` under the nearest section.
            if offset >= section.size && !elf.is_relocatable() {
                continue;
            }
            let piece = piece_at(offset.min(section.size)).filter(|_| !symbol.names_section);
            ensure!(piece.is_some() || symbol.names_section && offset == 0, unknown_reference());
            symbols.push((symbol, piece));
        }
        Ok(Self { section: index, pieces: first..all_pieces.len(), links, symbols })
    }

    /// Packs the pieces together with their replacements, and records in `edits` what must follow them.
    pub fn repack<'a>(
        &self,
        elf: &Elf<'a>,
        pieces: &[Piece<'a>],
        replacements: &mut [Option<Replacement<'a>>],
        edits: &mut Edits<'a>,
    ) -> Option<NewSection<'a>> {
        let (pieces, replacements) = (&pieces[self.pieces.clone()], &mut replacements[self.pieces.clone()]);
        let section = &elf.sections[self.section];
        let base = pointers::base(elf, section);
        // A linked section starts where it does; aligning further than that would gain nothing.
        let most = if elf.is_relocatable() { usize::MAX } else { section.alignment.max(1) };
        let packed = pack(pieces, replacements, most)?;

        let lead = if elf.is_relocatable() { 0 } else { linked::spare_padding(elf, section, packed.alignment) };
        let new_base = base - lead as u64;

        let mut symbol_values = HashMap::new();
        for (symbol, piece) in &self.symbols {
            let place = piece.map(|piece| &packed.places[piece]);
            let value = new_base + place.map_or(0, |place| place.range.start as u64);
            symbol_values.insert(symbol.row, value);
            edits.set_word(symbol.value_field(), value);
            if let Some(place) = place.filter(|place| symbol.size != 0 && place.now_compressed.is_some()) {
                edits.set_word(symbol.size_field(), place.range.len() as u64);
            }
        }
        for Link { pointer, role, piece } in &self.links {
            let Place { range, now_compressed } = &packed.places[*piece];
            let target = if matches!(role, Role::End) { range.end } else { range.start };
            let symbol_value = |symbol: &Symbol| symbol_values.get(&symbol.row).copied().unwrap_or(symbol.value);
            pointer.redirect(elf, base, new_base + target as u64, symbol_value, edits);
            match (*role, *now_compressed) {
                (Role::Registration { format_field: Some(field) }, Some(compressed)) => {
                    edits.overwrite(field, &[if compressed { sycl::COMPRESSED_FORMAT } else { sycl::UNSTATED_FORMAT }]);
                }
                (Role::Listing { size_field }, Some(_)) => edits.set_word(size_field, range.len() as u64),
                _ => {}
            }
        }
        Some(NewSection { index: self.section, content: packed.content, alignment: packed.alignment, lead })
    }
}

pub struct Packed<'a> {
    pub content: Joined<'a>,
    alignment: usize,
    places: Vec<Place>,
}

struct Place {
    range: Range<usize>,
    /// `None` for a piece that has only moved.
    now_compressed: Option<bool>,
}

/// The pieces one after another, each replaced if it has a replacement. `None` if none has.
pub fn pack<'a>(
    pieces: &[Piece<'a>],
    replacements: &mut [Option<Replacement<'a>>],
    most_alignment: usize,
) -> Option<Packed<'a>> {
    replacements.iter().find(|replacement| replacement.is_some())?;
    let mut packed = Packed { content: Joined::default(), alignment: 1, places: Vec::new() };
    for (piece, replacement) in pieces.iter().zip(replacements) {
        let now_compressed = replacement.as_ref().map(|replacement| replacement.compressed);
        let alignment = match (piece.kind, now_compressed.unwrap_or(piece.is_compressed())) {
            (Kind::SyclImage { .. }, true) => 1,
            (Kind::SyclImage { .. }, false) => PLAIN_IMAGE_ALIGNMENT,
            (_, true) => COMPRESSED_BUNDLE_ALIGNMENT,
            (_, false) => PAGE.get() as usize,
        };
        packed.alignment = packed.alignment.max(alignment);
        let start = packed.content.size().next_multiple_of(alignment.min(most_alignment) as u64);
        packed.content.pad_to(start);
        match replacement.take() {
            Some(replacement) => packed.content.push(replacement.bytes),
            None => packed.content.push(piece.stored),
        }
        packed.places.push(Place { range: start as usize..packed.content.size() as usize, now_compressed });
    }
    Some(packed)
}
