//! Host objects, DLLs and programs for Windows.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use object::pe;

use super::code::{DeviceCode, Replacement};
use super::found::{CodeSpace, Container, Found, Surroundings};
use super::image_table::ImageTables;
use super::loose::Sequence;
use super::sections::{self, HEADER_BYTES_SEARCHED, HIP_SECTION, MOST_LOADED_SECTIONS, OFFLOAD_SECTIONS};
use super::{kpack, offload_binary};
use crate::base::Joined;
use crate::formats::bundle::MAGIC;
use crate::formats::coff::{self, Coff, CoffPointer, CoffReferences, CoffSection, CoffSymbol, NewCoffSection};
use crate::formats::edits::Edits;
use crate::formats::elf::Dependencies;
use crate::formats::x86::{self, WantedAddresses};

pub fn recognises(start: &[u8]) -> bool {
    coff::is_object(start) || start.starts_with(b"MZ")
}

pub fn open(file: &[u8]) -> Result<Found<'_>> {
    if !coff::is_object(file) && !coff::is_image(file) {
        return Ok(Found::nothing());
    }
    let (coff, mut code) = (Coff::parse(file)?, Vec::new());
    let named = |name: &[u8]| coff.sections.iter().find(|section| is_named(section, name));
    let wrappers = named(b".hipFatBinSegment");
    let (offset, wrappers) = wrappers.map_or((0, &[][..]), |section| (section.content.start, section.bytes));
    code.extend(kpack::references(wrappers, offset, named(b".kpackrf").map(|section| section.bytes))?);
    let regions = scan(&coff, &mut code, kpack::replace_all_bundles(wrappers))?;
    kpack::pin_if_split(&mut code);
    let data = coff.sections.iter().filter(|section| !is_device_section(section));
    let data = Vec::from_iter(data.map(|section| (section.name, section.content.clone())));
    Ok(Found::new(code, CoffFile { coff, regions }).with_data(file, data))
}

struct CoffFile<'a> {
    coff: Coff<'a>,
    regions: Vec<CoffRegion<'a>>,
}

impl Container for CoffFile<'_> {
    fn code_space(&self) -> CodeSpace {
        if self.coff.is_linked() { CodeSpace::Reserved } else { CodeSpace::Flexible }
    }

    fn replace<'s>(&'s self, code: &'s [DeviceCode], new: &mut [Option<Replacement<'s>>]) -> Result<Joined<'s>> {
        let (mut edits, mut sections) = (Edits::new(self.coff.file), Vec::new());
        for region in &self.regions {
            let (code, new) = (&code[region.pieces.clone()], &mut new[region.pieces.clone()]);
            if new.iter().any(Option::is_some) {
                sections.push(region.repack(&self.coff, code, new, &mut edits)?);
            }
        }
        coff::resize(&self.coff, edits, sections)
    }

    /// Everything in the file but the sections of device code, and the fields that follow them.
    fn add_surroundings(&self, all: &mut Surroundings) -> Result<()> {
        let Self { coff, regions } = self;
        let resized = Vec::from_iter(regions.iter().map(|region| region.section));
        let mut skipped = if regions.is_empty() { Vec::new() } else { coff::layout_fields(coff, &resized)? };
        for region in regions {
            let wrapped = Vec::from_iter(region.links.iter().map(|&(_, piece)| piece));
            all.add("the pointers to its device code differ", wrapped, &[])?;
            skipped.push(coff.sections[region.section].stored.clone());
            skipped.extend(region.links.iter().map(|(pointer, _)| pointer.slot..pointer.slot + 8));
            skipped.extend(region.symbols.iter().map(|(symbol, _)| symbol.value_field()..symbol.value_field() + 4));
            skipped.extend(region.tables.count_fields());
        }
        skipped.sort_by_key(|field| field.start);
        let rest = sections::bytes_around(coff.file, 0..coff.file.len(), &skipped);
        all.add("its host code or its tables differ", (), &rest)
    }

    fn has_place_for_code(&self) -> bool {
        !self.regions.is_empty()
    }

    fn dependencies(&self) -> Result<Dependencies> {
        coff::dependencies(&self.coff)
    }
}

/// Whether a section has this name, or the first eight bytes of it, which are all that most linkers keep.
fn is_named(section: &CoffSection, name: &[u8]) -> bool {
    section.name == name || section.name == &name[..pe::IMAGE_SIZEOF_SHORT_NAME]
}

fn holds_offload_binaries(section: &CoffSection) -> bool {
    // lld cuts a name at its second period, so other sections can end up under this one too.
    OFFLOAD_SECTIONS.iter().any(|name| is_named(section, name))
        || section.name == b".llvm" && offload_binary::fill(section.bytes)
}

fn is_device_section(section: &CoffSection) -> bool {
    is_named(section, HIP_SECTION) || holds_offload_binaries(section) || section.name.starts_with(MAGIC.as_bytes())
}

/// Adds the device code of `coff` to `pieces`, and returns the sections in which it can be replaced.
fn scan<'a>(coff: &Coff<'a>, pieces: &mut Vec<DeviceCode<'a>>, has_stale_bundles: bool) -> Result<Vec<CoffRegion<'a>>> {
    let mut found = Vec::from_iter(coff.sections.iter().enumerate().filter(|(_, section)| is_device_section(section)));
    found.retain(|(_, section)| !has_stale_bundles || !is_named(section, HIP_SECTION));
    if found.is_empty() {
        return Ok(Vec::new());
    }
    found.sort_by_key(|(_, section)| section.content.start);
    ensure!(found.is_sorted_by(|a, b| a.1.content.end <= b.1.content.start), "its sections of device code overlap");
    let searched = found.iter().filter(|(_, section)| !section.name.starts_with(MAGIC.as_bytes())).count();
    ensure!(searched <= MOST_LOADED_SECTIONS, "it has more than {MOST_LOADED_SECTIONS} sections of device code");

    let references = CoffReferences::find(coff, is_device_section).map_err(|reason| format!("{reason:#}"));
    let irregularity = coff.ensure_regular().err().map(|reason| format!("{reason:#}"));
    let mut regions = Vec::new();
    for (index, section) in found {
        let first = pieces.len();
        let pointers = references.as_ref().map_or(&[][..], |references| &references.pointers);
        let scanned = scan_section(coff, index, pointers, pieces);
        let region = scanned.with_context(|| format!("section {}", section.display_name()))?.and_then(|()| {
            match (&irregularity, &references) {
                (Some(reason), _) | (_, Err(reason)) => bail!("{reason}"),
                (None, Ok(references)) => CoffRegion::new(coff, index, references, pieces, first),
            }
        });
        match region {
            Ok(region) => regions.push(region),
            Err(reason) => pieces[first..].iter_mut().for_each(|piece| piece.pinned = Some(format!("{reason:#}"))),
        }
    }
    Ok(regions)
}

/// The outer error is damage. The inner one says why sound device code cannot be replaced.
fn scan_section<'a>(
    coff: &Coff<'a>,
    index: usize,
    pointers: &[CoffPointer],
    pieces: &mut Vec<DeviceCode<'a>>,
) -> Result<Result<()>> {
    let section = &coff.sections[index];
    let (bytes, offset) = (section.bytes, section.content.start);
    if let Some(id) = section.name.strip_prefix(MAGIC.as_bytes()) {
        pieces.push(sections::bundler_entry(id.escape_ascii().to_string(), bytes, offset));
        let reason = if section.is_loaded() {
            "SYCL images are rewritten only in ELF files"
        } else {
            sections::STILL_TO_BE_LINKED
        };
        return Ok(Err(anyhow!(reason)));
    }
    if holds_offload_binaries(section) {
        return offload_binary::scan(bytes, offset, pieces).map(Ok);
    }
    let inside = pointers.iter().filter(|pointer| pointer.section == index && pointer.target < section.addresses.len());
    let wrappers = inside.filter(|pointer| sections::is_in_wrapper(coff.file, pointer.slot));
    let mut registered = Vec::from_iter(wrappers.map(|pointer| pointer.target));
    registered.sort_unstable();
    sections::scan_bundles(bytes, offset, &registered, pieces)
}

/// A section of which every byte and every reference is accounted for, so that its pieces can be replaced and moved.
struct CoffRegion<'a> {
    section: usize,
    /// Indices among the pieces of the whole file. The others here are counted from the first of these.
    pieces: Range<usize>,
    /// The pointer of each wrapper with its piece, and those of `tables` with none.
    links: Vec<(CoffPointer<'a>, Option<usize>)>,
    tables: ImageTables,
    /// Each with the piece that it names, or none if it stays as it is.
    symbols: Vec<(CoffSymbol<'a>, Option<usize>)>,
}

impl<'a> CoffRegion<'a> {
    /// For the section that holds `all_pieces[first..]`. Fails with the reason why they must stay as they are.
    fn new(
        coff: &Coff,
        index: usize,
        references: &CoffReferences<'a>,
        all_pieces: &[DeviceCode],
        first: usize,
    ) -> Result<Self> {
        let (section, pieces) = (&coff.sections[index], &all_pieces[first..]);
        let name = section.display_name();
        let holds_only_code = sections::holds_only(coff.file, section.stored.clone(), pieces);
        ensure!(holds_only_code, "section {name} holds other data too");
        let unknown_reference = || format!("something other than the runtime's tables refers to section {name}");
        ensure!(!references.tied.contains(&index), unknown_reference());
        let piece_at = |target: usize| sections::piece_at(pieces, section.content.start + target);
        let pointers = || references.pointers.iter().filter(|pointer| pointer.section == index);

        let mut tables = ImageTables::default();
        if holds_offload_binaries(section) && section.is_loaded() {
            let targets = pointers().map(|pointer| (pointer.slot, pointer.target)).collect();
            let in_file = |pointer: &CoffPointer| coff.sections[pointer.section].content.clone().nth(pointer.target);
            let referrers = references.pointers.iter().filter_map(|pointer| Some((pointer.slot, in_file(pointer)?)));
            tables = ImageTables::find(coff.file, section.content.start, pieces, &targets, referrers)?;
        }
        let in_tables = HashSet::<_>::from_iter(tables.slots());
        let (mut links, mut registered) = (Vec::new(), vec![holds_offload_binaries(section); pieces.len()]);
        for &pointer in pointers() {
            match piece_at(pointer.target) {
                _ if in_tables.contains(&pointer.slot) => links.push((pointer, None)),
                Some(piece) if sections::is_in_wrapper(coff.file, pointer.slot) => {
                    registered[piece] = true;
                    links.push((pointer, Some(piece)));
                }
                None if !pointer.is_certain => {}
                _ => bail!(unknown_reference()),
            }
        }
        ensure!(!registered.contains(&false), "section {name} holds a bundle that the program does not register");

        let mut symbols = Vec::new();
        for &symbol in references.symbols.iter().filter(|symbol| symbol.section() == Some(index)) {
            let piece = piece_at(symbol.value as usize);
            // Only a debugger reads the symbols of an image.
            ensure!(piece.is_some() || symbol.value == 0 || coff.is_linked(), unknown_reference());
            symbols.push((symbol, piece.filter(|_| !symbol.names_section())));
        }
        Ok(Self { section: index, pieces: first..all_pieces.len(), links, tables, symbols })
    }

    /// Packs the pieces together with their replacements, and records in `edits` what must follow them.
    fn repack<'s>(
        &self,
        coff: &Coff,
        pieces: &'s [DeviceCode],
        replacements: &mut [Option<Replacement<'s>>],
        edits: &mut Edits,
    ) -> Result<NewCoffSection<'s>> {
        ensure!(
            !self.is_used_by_code(coff, pieces),
            "its own code refers to section {}, and may read what is there",
            coff.sections[self.section].display_name()
        );
        let plan = self.tables.plan(pieces, replacements)?;
        let Sequence { content, alignment, places } = Sequence::of(pieces, replacements, usize::MAX);
        let table_targets = plan.apply(&places, edits);

        let mut values = HashMap::new();
        for (symbol, piece) in &self.symbols {
            let value = piece.map_or(symbol.value, |piece| places[piece].symbol_offset() as u32);
            values.insert(symbol.value_field(), value);
            edits.overwrite(symbol.value_field(), &value.to_le_bytes());
        }
        for (pointer, piece) in &self.links {
            let target = piece.map_or_else(|| table_targets[&pointer.slot], |piece| places[piece].range.start);
            edits.set_word(pointer.slot, pointer.word_for(coff, target, |symbol| values[&symbol.value_field()]));
        }
        Ok(NewCoffSection { index: self.section, content, alignment })
    }

    /// A link leaves no relocation for an address that code works out from its own, as it may under `-fgpu-rdc`.
    fn is_used_by_code(&self, coff: &Coff, pieces: &[DeviceCode]) -> bool {
        if !coff.is_linked() || coff.machine != pe::IMAGE_FILE_MACHINE_AMD64 {
            return false;
        }
        let section = &coff.sections[self.section];
        let targets = Vec::from_iter(pieces.iter().map(|piece| {
            let start = section.addresses.start + (piece.offset - section.content.start);
            WantedAddresses { addresses: start..start + HEADER_BYTES_SEARCHED.min(piece.stored.len()), is_named: false }
        }));
        let code = coff.sections.iter().filter(|section| section.has_flag(pe::IMAGE_SCN_MEM_EXECUTE));
        x86::refers_to(code.map(|section| (section.addresses.start, section.bytes)), &targets, x86::AddressBase::None)
    }
}
