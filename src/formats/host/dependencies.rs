//! What a linked file's dynamic section says about the runtime that will load its device code.

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf;

use super::elf::Elf;

#[derive(Default)]
pub struct Dependencies {
    /// The libraries that the file needs, and its own name as a library.
    pub libraries: Vec<String>,
    /// The symbol versions that it needs or defines, such as `hip_6.2`.
    pub versions: Vec<String>,
}

/// Empty for anything but a dynamically linked ELF file.
pub fn dependencies(file: &[u8]) -> Result<Dependencies> {
    let mut found = Dependencies::default();
    if super::elf::header(file).is_none() {
        return Ok(found);
    }
    let table = Elf::parse(file)?.table;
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
    if let Some((mut definitions, names)) = table.gnu_verdef(LE, file)? {
        let names = table.strings(LE, file, names)?;
        while let Some((_, mut version)) = definitions.next()? {
            found.versions.extend(version.next()?.map(|version| version.name(LE, names)).transpose()?.map(text));
        }
    }
    Ok(found)
}
