//! The libraries whose data files can be compressed: their names, their files, and whether one can take the hook.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use memchr::memmem;
use object::elf::{EM_X86_64, ET_DYN};

use super::hook;
use super::imports::Hook;
use crate::formats::elf::{self, Elf};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Library {
    RocBlas,
    HipBlasLt,
    HipSparseLt,
    MiOpen,
}

/// What one copy of a library does with compressed data files.
#[derive(Clone, Copy, PartialEq)]
pub enum ReaderState {
    Plain,
    Hooked,
    /// It has code of its own for compressed catalogues.
    Decompresses,
}

/// A Tensile catalogue lies this far below its library's data directory at most, as in `rocblas/5/library/gfx942/`.
const MAX_DEPTH: usize = 3;
const MIOPEN_DATA: &str = "share/miopen/db";
const MIOPEN_LIBRARIES: [&str; 3] = ["lib", "lib64", "lib/x86_64-linux-gnu"];

/// hipBLASLt's own support has the first two, a static zlib the third, and nixpkgs' patch the last.
const DECOMPRESSOR_MARKS: [&str; 4] = [".zlib", "inflateInit", "incorrect header check", "ZSTD_"];
/// A library that imports none of these can only read a file through libstdc++.
const OTHER_READERS: [&str; 10] =
    ["fopen", "fopen64", "fdopen", "read", "__read_chk", "pread", "pread64", "readv", "mmap", "mmap64"];

impl Library {
    const ALL: [Self; 4] = [Self::RocBlas, Self::HipBlasLt, Self::HipSparseLt, Self::MiOpen];

    /// Says where the library was looked for.
    pub fn not_found_message(self) -> String {
        match self {
            Self::MiOpen => format!("no libMIOpen.so is in the lib or lib64 beside {MIOPEN_DATA}"),
            _ => format!("no lib{0}.so is beside the directory {0}", self.name()),
        }
    }

    /// The name of its file, without `lib` and `.so`.
    fn name(self) -> &'static str {
        match self {
            Self::RocBlas => "rocblas",
            Self::HipBlasLt => "hipblaslt",
            Self::HipSparseLt => "hipsparselt",
            Self::MiOpen => "MIOpen",
        }
    }

    /// Recognises `librocblas.so.5`, `librocblas.a`, and `librocblas-1a2b3c4d.so.5` as auditwheel names it.
    pub fn of_file(name: &str) -> Option<Self> {
        let (stem, extensions) = name.strip_prefix("lib")?.split_once('.')?;
        let is_hash = |text: &str| text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let stem = stem.split_once('-').filter(|(_, hash)| is_hash(hash)).map_or(stem, |(stem, _)| stem);
        let is_library = matches!(extensions.split('.').next(), Some("so" | "a"));
        Self::ALL.into_iter().find(|library| is_library && library.name() == stem)
    }

    /// hipBLASLt's small index and table of other operations stay plain. The function that reads the index is exported,
    /// so hipSPARSELt's may be read by a hipBLASLt that has no hook.
    pub fn reads(self, name: &str) -> bool {
        match self {
            // The databases that MIOpen writes end in `.udb.txt` and `.ufdb.txt`.
            Self::MiOpen => name.starts_with("gfx") && (name.ends_with(".db.txt") || name.ends_with(".fdb.txt")),
            _ => name.starts_with("TensileLibrary") && name.ends_with(".dat"),
        }
    }

    pub fn is_data_name(name: &str) -> bool {
        Self::ALL.iter().any(|library| library.reads(name))
    }

    /// The data directory of a library that is in `directory`.
    pub fn data_directory(self, directory: &Path) -> Option<PathBuf> {
        if self != Self::MiOpen {
            return Some(directory.join(self.name()));
        }
        let prefix = MIOPEN_LIBRARIES.iter().find_map(|place| without_ending(directory, place))?;
        Some(prefix.join(MIOPEN_DATA))
    }

    /// How many levels of directories may lie between the data directory and a data file.
    pub fn depth(self) -> usize {
        if self == Self::MiOpen { 0 } else { MAX_DEPTH }
    }

    /// The directories in which a library would have this data directory.
    pub fn library_directories(self, data_directory: &Path) -> Vec<PathBuf> {
        match self {
            Self::MiOpen => {
                let prefix = without_ending(data_directory, MIOPEN_DATA);
                Vec::from_iter(prefix.iter().flat_map(|prefix| MIOPEN_LIBRARIES.map(|place| prefix.join(place))))
            }
            _ => Vec::from_iter(without_ending(data_directory, self.name()).map(Path::to_owned)),
        }
    }

    /// The nearest data directory that `path` is or lies in, and its library.
    pub fn around(path: &Path) -> Option<(Self, &Path)> {
        path.ancestors().take(MAX_DEPTH + 2).find_map(|above| {
            let fits = |library: &Self| !library.library_directories(above).is_empty();
            Some((Self::ALL.into_iter().find(fits)?, above))
        })
    }

    pub fn state(self, elf: &Elf) -> Result<ReaderState> {
        let decompresses = self != Self::MiOpen && DECOMPRESSOR_MARKS.iter().any(|mark| has_string(elf, mark));
        Ok(match hook::is_present(elf)? {
            true => ReaderState::Hooked,
            false if decompresses => ReaderState::Decompresses,
            false => ReaderState::Plain,
        })
    }

    /// Fails with the reason unless the hook can be added, and would see each time that a data file is opened.
    pub fn ensure_hookable(self, elf: &Elf) -> Result<()> {
        let header = elf.header;
        ensure!(
            header.kind == ET_DYN && header.machine == EM_X86_64 && header.is_64_bit_little_endian(),
            "it is not a shared library for x86-64"
        );
        let (slots, needed) = (elf::imported_slots(elf)?, elf::dependencies(elf)?.libraries);
        let names = || slots.iter().map(|slot| slot.name);
        ensure!(
            names().filter_map(Hook::for_symbol).any(Hook::opens)
                && needed.iter().any(|name| name.starts_with("libstdc++"))
                && !needed.iter().any(|name| name.contains("musl") || name == "libc.so"),
            "it does not open files through a shared libstdc++ on glibc"
        );
        // These messages come from the functions that are known to use std::ifstream.
        let message = if self == Self::MiOpen { "File is unreadable" } else { "(msgpack):" };
        ensure!(
            has_string(elf, message) || !names().any(|name| OTHER_READERS.iter().any(|other| other.as_bytes() == name)),
            "it may read its data files in other ways than through std::ifstream"
        );
        let is_loader = |name: &[u8]| memmem::find(name, b"LoadLibraryFile").is_some();
        ensure!(!names().any(is_loader), "another library may replace the function that reads its catalogues");
        hook::add(elf).map(drop)
    }
}

fn without_ending<'p>(path: &'p Path, ending: &str) -> Option<&'p Path> {
    path.ancestors().nth(Path::new(ending).components().count()).filter(|_| path.ends_with(ending))
}

fn has_string(elf: &Elf, text: &str) -> bool {
    let holds_strings = |name: &[u8]| name.starts_with(b".rodata") || name == b".dynstr";
    let mut sections = elf.sections.iter().filter(|section| holds_strings(section.name));
    sections.any(|section| memmem::find(elf.bytes(section), text.as_bytes()).is_some())
}
