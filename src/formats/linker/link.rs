//! What both kinds of link share: joining the inputs' sections and moving their symbols.

use std::mem::take;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;

use super::image::Extent;
use super::layout::{OutputLayout, OutputSection, Placement, encoded};
use super::names::{PooledNames, StringTable};
use super::object::{KernelObject, SectionKind};
use super::symbols::Globals;
use super::{BuildId, LE, SymbolRow};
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
}

/// The output section that joins one part of all the inputs.
#[derive(Clone, Copy, Default)]
struct MergedPart {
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
    /// The parts that any object has, in order of first appearance, each with that first object.
    pub parts: Vec<(SectionKind, usize)>,
    merged: [MergedPart; SectionKind::ALL.len()],
    /// By object and part, the distance from the start of the output section.
    starts: Vec<[u64; SectionKind::ALL.len()]>,
}

impl<'names> Link<'names> {
    pub fn new(objects: Vec<KernelObject>, names: &'names PooledNames) -> Result<Self> {
        let globals = Globals::resolve(&objects, names)?;
        let target = common_target(&objects)?;
        let mut parts = Vec::new();
        let mut merged = [MergedPart::default(); SectionKind::ALL.len()];
        let mut starts = vec![[0; SectionKind::ALL.len()]; objects.len()];
        for (index, object) in objects.iter().enumerate() {
            for section in &object.sections {
                let output = &mut merged[section.part as usize];
                if output.align == 0 {
                    parts.push((section.part, index));
                }
                let start = output.size.next_multiple_of(section.align);
                starts[index][section.part as usize] = start;
                output.size = start + section.size;
                output.align = output.align.max(section.align);
            }
        }
        Ok(Self { objects, names, target, globals, parts, merged, starts })
    }

    /// The header of a part's output section, if any object has that part.
    pub fn section(&self, part: SectionKind) -> Option<OutputSection> {
        let MergedPart { size, align, .. } = self.merged[part as usize];
        let (name, kind, flags) = part.shape();
        (align > 0).then(|| OutputSection::new(name, kind, flags, align, size))
    }

    pub fn add_part(&mut self, layout: &mut OutputLayout, part: SectionKind) -> Option<Placement> {
        let place = layout.add(self.section(part)?);
        self.merged[part as usize].place = place;
        Some(place)
    }

    pub fn place(&self, part: SectionKind) -> Placement {
        self.merged[part as usize].place
    }

    /// Where one object's share of a part went. In a relocatable output, sections start at 0.
    pub fn address(&self, object: usize, part: SectionKind) -> u64 {
        self.place(part).address + self.starts[object][part as usize]
    }

    /// Gives some of an object's symbols their output section and value.
    fn move_rows(&self, object: usize, rows: &mut [SymbolRow]) {
        let moves = SectionKind::ALL.map(|part| (self.place(part).index, self.address(object, part)));
        for row in rows {
            if let Some((section, shift)) = SectionKind::of(row).map(|part| moves[part as usize]) {
                row.st_shndx.set(LE, section);
                row.st_value.set(LE, row.st_value.get(LE).wrapping_add(shift));
            }
        }
    }

    pub fn moved(&self, object: usize, mut row: SymbolRow) -> SymbolRow {
        self.move_rows(object, std::slice::from_mut(&mut row));
        row
    }

    /// Takes an object's locals, as rows for the output.
    pub fn take_locals(&mut self, object: usize, strings: &mut StringTable) -> Bytes {
        let mut bytes = take(&mut self.objects[object].locals);
        let rows = object::slice_from_all_bytes_mut(&mut bytes).expect("only whole rows are added");
        self.move_rows(object, rows);
        strings.name_rows(rows);
        bytes.freeze()
    }

    /// The globals in link order, as rows for the output.
    pub fn global_rows(&self, strings: &mut StringTable) -> Bytes {
        let mut rows: Vec<_> = self.globals.all.iter().map(|global| self.moved(global.object, global.row)).collect();
        strings.name_rows(&mut rows);
        encoded(&rows)
    }

    /// Hands the objects' code, descriptors and notes to the layout.
    pub fn put_contents(&mut self, layout: &mut OutputLayout) {
        for part in [SectionKind::Note, SectionKind::Rodata, SectionKind::Text] {
            let output = self.place(part).offset;
            for (index, object) in self.objects.iter_mut().enumerate() {
                let Some(section) = object.section_mut(part) else { continue };
                let extent = match section.contents.take() {
                    Some(contents) => Extent::Held(contents.freeze()),
                    None => Extent::Input { object: index, offset: section.offset, size: section.size },
                };
                layout.put(output + self.starts[index][part as usize], extent);
            }
        }
    }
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
