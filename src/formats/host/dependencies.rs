//! What a file says about the runtime that will load its device code.

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf;
use object::read::elf::SectionHeader;

use crate::formats::elf::{Elf, Header};

/// Linkers merge equal lines, so a real file has a few.
const MOST_COMMENTS: usize = 64;

#[derive(Default)]
pub struct Dependencies {
    /// The libraries that the file needs, and its own name as a library.
    pub libraries: Vec<String>,
    /// The symbol versions that it needs, such as `hip_6.2`.
    pub versions: Vec<String>,
    /// The first lines of `.comment`, where compilers name themselves.
    pub comments: Vec<String>,
}

/// Empty for anything but an ELF file.
pub fn dependencies(file: &[u8]) -> Result<Dependencies> {
    let mut found = Dependencies::default();
    if !Header::read(file).is_some_and(|header| header.is_64_bit_little_endian()) {
        return Ok(found);
    }
    let table = Elf::parse(file)?.object_table()?;
    // No real name is longer, and a table could repeat one long name many times.
    let text = |name: &[u8]| String::from_utf8_lossy(&name[..name.len().min(255)]).into_owned();
    let dynamic = table.dynamic_table(LE, file)?;
    for entry in dynamic.iter().filter(|entry| [elf::DT_NEEDED, elf::DT_SONAME].contains(&entry.tag)) {
        found.libraries.push(text(dynamic.string(entry)?));
    }
    if let Some((mut needs, names)) = table.gnu_verneed(LE, file)? {
        let names = table.strings(LE, file, names)?;
        while let Some((_, mut versions)) = needs.next()? {
            while let Some(version) = versions.next()? {
                // The loader starts a program without a version that it needs only weakly.
                if version.vna_flags.get(LE) & elf::VER_FLG_WEAK == 0 {
                    found.versions.push(text(version.name(LE, names)?));
                }
                anyhow::ensure!(found.versions.len() <= usize::from(elf::VERSYM_VERSION), "too many symbol versions");
            }
        }
    }
    if let Some((_, section)) = table.section_by_name(LE, b".comment") {
        let lines = section.data(LE, file)?.split(|&byte| byte == 0).filter(|line| !line.is_empty());
        found.comments.extend(lines.take(MOST_COMMENTS).map(text));
    }
    Ok(found)
}
