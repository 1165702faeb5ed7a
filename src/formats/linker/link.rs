//! What both kinds of link share: joining the inputs' sections and moving their symbols.

use std::collections::HashMap;
use std::mem::take;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;

use super::image::Extent;
use super::layout::{OutputLayout, OutputSection, Placement, encoded};
use super::names::{PooledNames, StringTable};
use super::object::{KernelObject, SectionKind};
use super::symbols::Globals;
use super::{BuildId, LE, SymbolEntry};
use crate::formats::code_object::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind {
    /// A code object that the runtime can load, as from `-shared`.
    Shared,
    /// An object for a later link, as from `-r`.
    Relocatable,
}

#[derive(Clone, Debug)]
pub struct LinkOptions {
    pub kind: OutputKind,
    pub build_id: Option<BuildId>,
    /// Whether local symbols stay. `-x` drops them.
    pub keep_locals: bool,
    /// Whether objects with identical code share one copy of it, as with `--icf=all`.
    pub fold: bool,
    /// Whether `.symtab` is a copy of `.dynsym` that uses the names in `.dynstr`. It then has no locals.
    pub share_names: bool,
}

impl LinkOptions {
    /// What lld does by default.
    pub fn new(kind: OutputKind) -> Self {
        Self { kind, build_id: None, keep_locals: true, fold: false, share_names: false }
    }

    /// What `--smallest` does. Folding and sharing apply only to a final link.
    pub fn smallest(kind: OutputKind) -> Self {
        let is_final = kind == OutputKind::Shared;
        Self { keep_locals: false, fold: is_final, share_names: is_final, ..Self::new(kind) }
    }
}

/// The output section that joins the inputs' sections of one kind.
#[derive(Clone, Copy, Default)]
struct MergedSection {
    size: u64,
    align: u64,
    place: Placement,
}

/// A link in progress.
pub(super) struct Link<'names> {
    pub objects: Vec<KernelObject>,
    pub names: &'names PooledNames,
    pub target: Target,
    pub globals: Globals,
    /// The kinds of section that any object has, in order of first appearance, each with that first object.
    pub kinds: Vec<(SectionKind, usize)>,
    merged: [MergedSection; SectionKind::ALL.len()],
    /// By object and kind, the distance from the start of the output section.
    starts: Vec<[u64; SectionKind::ALL.len()]>,
}

impl<'names> Link<'names> {
    pub fn new(mut objects: Vec<KernelObject>, names: &'names PooledNames) -> Result<Self> {
        let globals = Globals::resolve(&objects, names)?;
        let target = common_target(&objects)?;
        let mut kinds = Vec::new();
        let mut merged = [MergedSection::default(); SectionKind::ALL.len()];
        let mut starts = vec![[0; SectionKind::ALL.len()]; objects.len()];
        let originals = fold(&mut objects);
        for (index, object) in objects.iter().enumerate() {
            if let Some(original) = originals[index] {
                starts[index][SectionKind::Text as usize] = starts[original][SectionKind::Text as usize];
            }
            for section in &object.sections {
                let output = &mut merged[section.kind as usize];
                if output.align == 0 {
                    kinds.push((section.kind, index));
                }
                let start = output.size.next_multiple_of(section.align);
                starts[index][section.kind as usize] = start;
                output.size = start + section.size;
                output.align = output.align.max(section.align);
            }
        }
        Ok(Self { objects, names, target, globals, kinds, merged, starts })
    }

    /// The header of an output section, if any object has a section of that kind.
    pub fn section(&self, kind: SectionKind) -> Option<OutputSection> {
        let MergedSection { size, align, .. } = self.merged[kind as usize];
        let (name, sh_type, flags) = kind.shape();
        (align > 0).then(|| OutputSection::new(name, sh_type, flags, align, size))
    }

    pub fn add_section(&mut self, layout: &mut OutputLayout, kind: SectionKind) -> Option<Placement> {
        let place = layout.add(self.section(kind)?);
        self.merged[kind as usize].place = place;
        Some(place)
    }

    pub fn place(&self, kind: SectionKind) -> Placement {
        self.merged[kind as usize].place
    }

    /// The address that one object's section got. In a relocatable output, sections start at 0.
    pub fn address(&self, object: usize, kind: SectionKind) -> u64 {
        self.place(kind).address + self.starts[object][kind as usize]
    }

    /// Sets, in some of an object's symbols, the output section and value.
    fn move_symbols(&self, object: usize, entries: &mut [SymbolEntry]) {
        let moves = SectionKind::ALL.map(|kind| (self.place(kind).index, self.address(object, kind)));
        for entry in entries {
            if let Some((section, shift)) = SectionKind::of(entry).map(|kind| moves[kind as usize]) {
                entry.st_shndx.set(LE, section);
                entry.st_value.set(LE, entry.st_value.get(LE).wrapping_add(shift));
            }
        }
    }

    /// One of an object's symbols, with its output section and value.
    pub fn moved(&self, object: usize, mut entry: SymbolEntry) -> SymbolEntry {
        self.move_symbols(object, std::slice::from_mut(&mut entry));
        entry
    }

    /// Takes an object's locals, as entries for the output.
    pub fn take_locals(&mut self, object: usize, strings: &mut StringTable) -> Bytes {
        let mut bytes = take(&mut self.objects[object].locals);
        let entries = object::slice_from_all_bytes_mut(&mut bytes).expect("only whole entries are added");
        self.move_symbols(object, entries);
        strings.name_entries(entries);
        bytes.freeze()
    }

    /// The globals in link order, as entries for the output.
    pub fn global_symbols(&self, strings: &mut StringTable) -> Bytes {
        let mut entries: Vec<_> =
            self.globals.all.iter().map(|global| self.moved(global.object, global.entry)).collect();
        strings.name_entries(&mut entries);
        encoded(&entries)
    }

    /// Hands the objects' code, descriptors and notes to the layout.
    pub fn put_contents(&mut self, layout: &mut OutputLayout) {
        for kind in [SectionKind::Note, SectionKind::Rodata, SectionKind::Text] {
            let output = self.place(kind).offset;
            for (index, object) in self.objects.iter_mut().enumerate() {
                let Some(section) = object.section_mut(kind) else { continue };
                let extent = match section.contents.take() {
                    Some(contents) => Extent::Held(contents.freeze()),
                    None => Extent::Input { object: index, offset: section.offset, size: section.size },
                };
                layout.put(output + self.starts[index][kind as usize], extent);
            }
        }
    }
}

/// Removes the code of each object that repeats an earlier one's, and returns that earlier object for each.
fn fold(objects: &mut [KernelObject]) -> Vec<Option<usize>> {
    let (count, mut first_with_code) = (objects.len(), HashMap::new());
    let fold_one = |index: usize| {
        let original = *first_with_code.entry(objects[index].code_digest?).or_insert(index);
        if original == index {
            return None;
        }
        let align = objects[index].section_mut(SectionKind::Text)?.align;
        objects[index].sections.retain(|section| section.kind != SectionKind::Text);
        let kept = objects[original].section_mut(SectionKind::Text).expect("only code has a digest");
        kept.align = kept.align.max(align);
        Some(original)
    };
    (0..count).map(fold_one).collect()
}

fn common_target(objects: &[KernelObject]) -> Result<Target> {
    let first = objects.first().context("no input files")?;
    objects.iter().try_fold(first.target, |so_far, object| {
        so_far.merge(object.target).map_err(|difference| {
            // The first object may allow any setting of a feature, which a later one then fixed.
            let clashes = |earlier: &&KernelObject| earlier.target.merge(object.target).is_err();
            let earlier = objects.iter().find(clashes).unwrap_or(first);
            anyhow!(
                "incompatible {difference}: {} is for {}, but {} is for {}",
                object.label,
                object.target.describe(),
                earlier.label,
                earlier.target.describe(),
            )
        })
    })
}
