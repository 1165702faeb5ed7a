//! Reads a kernel object, and keeps all that a link needs of it except the code.

use anyhow::{Context, Result, bail, ensure};
use object::elf::{self, Rela64, SectionHeader64};
use object::read::elf::{SectionHeader, SectionTable};
use object::{LittleEndian, SectionIndex};

use super::names::{Interner, NameReader};
use super::{Header, LE, Symbol, Target, Unsupported, header, sections, supported_if};

pub(super) const R_AMDGPU_REL64: u32 = 5;
/// Above the page size, lld would align whole segments.
const MAX_ALIGNMENT: u64 = 4096;

/// The sections that a link takes from its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Text,
    Rodata,
    Relocations,
    Note,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Text, Self::Rodata, Self::Relocations, Self::Note];

    /// The section's name, type and flags.
    pub fn shape(self) -> (&'static str, u32, u32) {
        match self {
            Self::Text => (".text", elf::SHT_PROGBITS, elf::SHF_ALLOC | elf::SHF_EXECINSTR),
            Self::Rodata => (".rodata", elf::SHT_PROGBITS, elf::SHF_ALLOC),
            Self::Relocations => (".rela.rodata", elf::SHT_RELA, elf::SHF_INFO_LINK),
            Self::Note => (".note", elf::SHT_NOTE, elf::SHF_ALLOC),
        }
    }

    /// The part that holds a symbol of an [`Object`]; none if it is absolute or undefined.
    pub fn of(symbol: &Symbol) -> Option<Self> {
        Self::ALL.get(usize::from(symbol.st_shndx.get(LE)).checked_sub(1)?).copied()
    }
}

pub(super) struct InputSection {
    pub part: Part,
    pub offset: u64,
    pub size: u64,
    pub align: u64,
}

/// What a relocation points at. The numbers index an object's `locals` and `globals`.
#[derive(Clone, Copy)]
pub(super) enum Referent {
    Section(Part),
    Local(usize),
    Global(usize),
}

/// An `R_AMDGPU_REL64` in `.rodata`.
pub(super) struct Relocation {
    pub offset: u64,
    pub referent: Referent,
    pub addend: u64,
}

/// A relocatable object that is made of the known parts alone.
///
/// Its symbols stay ELF rows, so that a link can rewrite them in place. Until then `st_name` is a
/// number in the name pool, and `st_shndx` is what [`Part::of`] reads.
pub struct Object {
    /// What errors call it.
    pub(super) label: String,
    pub(super) target: Target,
    pub(super) sections: Vec<InputSection>,
    pub(super) rodata: Vec<u8>,
    pub(super) note: Vec<u8>,
    pub(super) relocations: Vec<Relocation>,
    pub(super) locals: Vec<Symbol>,
    pub(super) globals: Vec<Symbol>,
}

type Section = SectionHeader64<LittleEndian>;

impl Object {
    /// Without `keep_locals`, only the local symbols that a relocation uses are read.
    pub fn parse(file: &[u8], label: String, keep_locals: bool, names: &mut Interner) -> Result<Self> {
        if let Some(kind) = other_input_kind(file) {
            bail!(Unsupported(kind.into()));
        }
        let target = Target::read(file)?;
        let table = sections(file)?;
        supported_if!(header(file)?.e_type.get(LE) == elf::ET_REL, "not a relocatable object");
        supported_if!(target.can_merge(), "code object v{}", target.code_object_version());

        let mut reader = Reader { file, table, parts: Vec::new(), symtab: None, relocations: &[] };
        let mut object = Self {
            label,
            target,
            sections: Vec::with_capacity(Part::ALL.len()),
            rodata: Vec::new(),
            note: Vec::new(),
            relocations: Vec::new(),
            locals: Vec::new(),
            globals: Vec::new(),
        };
        reader.read_sections(&mut object)?;
        reader.read_symbols(&mut object, keep_locals, names)?;
        Ok(object)
    }

    pub(super) fn section(&self, part: Part) -> Option<&InputSection> {
        self.sections.iter().find(|section| section.part == part)
    }
}

/// What else lld takes as an input.
fn other_input_kind(file: &[u8]) -> Option<&'static str> {
    let is_script = || {
        let has = |text: &str| memchr::memmem::find(file, text.as_bytes()).is_some();
        !has("\0") && ["(", "{", "=", "/*", "#", "INCLUDE"].into_iter().any(has)
    };
    match file {
        [0x7f, b'E', b'L', b'F', ..] => None,
        [b'B', b'C', 0xc0, 0xde, ..] | [0xde, 0xc0, 0x17, 0x0b, ..] => Some("bitcode"),
        _ if file.starts_with(b"!<arch>\n") || file.starts_with(b"!<thin>\n") => Some("an archive"),
        _ => is_script().then_some("a linker script"),
    }
}

struct Reader<'file> {
    file: &'file [u8],
    table: SectionTable<'file, Header>,
    /// The part that each section is, by section index.
    parts: Vec<Option<Part>>,
    symtab: Option<&'file Section>,
    relocations: &'file [Rela64<LittleEndian>],
}

impl Reader<'_> {
    fn read_sections(&mut self, object: &mut Object) -> Result<()> {
        self.parts = vec![None; self.table.len()];
        for (index, section) in self.table.iter().enumerate().skip(1) {
            let name = self.table.section_name(LE, section).context("truncated or damaged")?;
            let shown = name.escape_ascii();
            let (kind, flags) = (section.sh_type(LE), section.sh_flags(LE));
            let data = section.data(LE, self.file).ok();
            let data =
                data.with_context(|| format!("truncated or damaged: section {shown} ends past the end of the file"))?;
            let is_this = |part: &Part| {
                let shape = part.shape();
                (shape.0.as_bytes(), shape.1, u64::from(shape.2)) == (name, kind, flags)
            };
            let Some(part) = Part::ALL.into_iter().find(is_this) else {
                match (name, kind, flags) {
                    (_, elf::SHT_SYMTAB, 0) if self.symtab.is_none() => self.symtab = Some(section),
                    // lld writes its own of each of these.
                    (_, elf::SHT_STRTAB, 0)
                    | (b".note.GNU-stack", elf::SHT_PROGBITS | elf::SHT_NOTE, 0)
                    | (b".note.gnu.build-id", elf::SHT_NOTE, _) => {}
                    _ => bail!(Unsupported(format!("section {shown}"))),
                }
                continue;
            };

            let align = section.sh_addralign(LE).max(1);
            ensure!(align.is_power_of_two(), "section {shown} is aligned to {align}, which is no power of two");
            let is_usual = match part {
                Part::Text | Part::Rodata => align <= MAX_ALIGNMENT,
                Part::Note => align == 4,
                Part::Relocations => align == 8 && self.part_at(section.sh_info(LE) as usize) == Some(Part::Rodata),
            };
            let entry_size = if part == Part::Relocations { size_of::<Rela64<LittleEndian>>() } else { 0 };
            supported_if!(
                is_usual && section.sh_entsize(LE) == entry_size as u64 && object.section(part).is_none(),
                "an unusual or second section {shown}"
            );
            match part {
                Part::Text => {}
                Part::Rodata => object.rodata = data.to_vec(),
                Part::Note => object.note = data.to_vec(),
                Part::Relocations => {
                    self.relocations = section.data_as_array(LE, self.file).context("damaged relocations")?
                }
            }
            self.parts[index] = Some(part);
            object.sections.push(InputSection { part, offset: section.sh_offset(LE), size: data.len() as u64, align });
        }
        Ok(())
    }

    /// The part at a section index, if a symbol can lie in it.
    fn part_at(&self, index: usize) -> Option<Part> {
        self.parts.get(index).copied().flatten().filter(|part| *part != Part::Relocations)
    }

    fn read_symbols(&self, object: &mut Object, keep_locals: bool, names: &mut Interner) -> Result<()> {
        let Some(symtab) = self.symtab else {
            bail!(Unsupported("no symbol table".into()));
        };
        let rows: &[Symbol] = symtab.data_as_array(LE, self.file).context("damaged symbol table")?;
        let first_global = symtab.sh_info(LE) as usize;
        ensure!(
            (1..=rows.len()).contains(&first_global),
            "damaged symbol table: it claims {first_global} local symbols"
        );
        let strings = self.table.section(SectionIndex(symtab.sh_link(LE) as usize));
        let strings = strings.and_then(|section| section.data(LE, self.file)).context("damaged symbol table")?;
        let mut strings = NameReader::new(strings, self.file.len());

        let mut used: Vec<usize> = self.relocations.iter().map(|row| row.r_sym(LE, false) as usize).collect();
        used.sort_unstable();
        // For each local in `used`, its row in the file and what it became.
        let mut referents = Vec::new();
        object.locals.reserve_exact(if keep_locals { first_global - 1 } else { 0 });
        for (index, row) in rows[..first_global].iter().enumerate().skip(1) {
            let is_used = used.binary_search(&index).is_ok();
            let part = self.part_at(row.st_shndx.get(LE).into());
            let is_section = row.st_type() == elf::STT_SECTION;
            if let Some(part) = part.filter(|_| is_used) {
                supported_if!(!is_section || row.st_value.get(LE) == 0, "a section symbol with a value");
                let referent = if is_section { Referent::Section(part) } else { Referent::Local(object.locals.len()) };
                referents.push((index, referent));
            }
            if !is_section && (keep_locals || is_used) {
                let name = strings.read(row.st_name.get(LE))?;
                let is_usual = row.st_bind() == elf::STB_LOCAL
                    && matches!(row.st_type(), elf::STT_NOTYPE | elf::STT_OBJECT | elf::STT_FUNC | elf::STT_FILE)
                    && (part.is_some() || row.st_shndx.get(LE) == elf::SHN_ABS);
                supported_if!(is_usual, "the unusual local symbol {}", name.escape_ascii());
                object.locals.push(pooled(row, names.intern(name), part));
            }
        }

        object.globals.reserve_exact(rows.len() - first_global);
        for row in &rows[first_global..] {
            let name = strings.read(row.st_name.get(LE))?;
            let part = self.part_at(row.st_shndx.get(LE).into());
            supported_if!(
                is_plain_global(row, name, part),
                "the weak, hidden, absolute or special symbol {}",
                name.escape_ascii()
            );
            object.globals.push(pooled(row, names.intern(name), part));
        }

        object.relocations.reserve_exact(self.relocations.len());
        for row in self.relocations {
            let (index, kind, offset) = (row.r_sym(LE, false) as usize, row.r_type(LE, false), row.r_offset.get(LE));
            supported_if!(kind == R_AMDGPU_REL64, "a relocation of type {kind}");
            ensure!(index < rows.len(), "a relocation names symbol {index}, which does not exist");
            ensure!(
                offset.saturating_add(8) <= object.rodata.len() as u64,
                "a relocation at {offset:#x} lies outside .rodata"
            );
            let referent = match referents.binary_search_by_key(&index, |pair| pair.0) {
                Ok(position) => referents[position].1,
                Err(_) if index >= first_global => Referent::Global(index - first_global),
                Err(_) => bail!(Unsupported("a relocation against an absolute value".into())),
            };
            object.relocations.push(Relocation { offset, referent, addend: row.r_addend.get(LE) as u64 });
        }
        Ok(())
    }
}

fn pooled(row: &Symbol, name: u32, part: Option<Part>) -> Symbol {
    let mut row = *row;
    row.st_name.set(LE, name);
    if let Some(part) = part {
        row.st_shndx.set(LE, part as u16 + 1);
    }
    row
}

fn is_plain_global(row: &Symbol, name: &[u8], part: Option<Part>) -> bool {
    // lld gives these a meaning, or a definition if the inputs have none.
    const SPECIAL: [&[u8]; 12] = [
        b"_start",
        b"_init",
        b"_fini",
        b"_DYNAMIC",
        b"_GLOBAL_OFFSET_TABLE_",
        b"_TLS_MODULE_BASE_",
        b"end",
        b"_end",
        b"etext",
        b"_etext",
        b"edata",
        b"_edata",
    ];
    let is_plain_reference = || {
        (row.st_shndx.get(LE), row.st_value.get(LE), row.st_size.get(LE)) == (elf::SHN_UNDEF, 0, 0)
            && !name.starts_with(b"__")
    };
    let is_versioned = memchr::memchr(b'@', name).is_some();
    row.st_bind() == elf::STB_GLOBAL
        && matches!(row.st_type(), elf::STT_NOTYPE | elf::STT_OBJECT | elf::STT_FUNC)
        && matches!(row.st_other, elf::STV_DEFAULT | elf::STV_PROTECTED)
        && (part.is_some() || is_plain_reference())
        && !(name.is_empty() || is_versioned || SPECIAL.contains(&name))
}
