//! The notes in which a code object describes its kernels to the runtime.
//!
//! Each is a MessagePack map. A link only concatenates them; the runtime joins their kernel lists
//! at load, and silently skips a note that it cannot join to the first.

use anyhow::{Context, Result, ensure};
use object::LittleEndian as LE;
use object::read::elf::SectionHeader;

use super::file::read;
use super::target::Target;
use crate::formats::msgpack::skip_value;

const NT_AMDGPU_METADATA: u32 = 32;

/// What decides whether the runtime can join one note to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MetadataNote {
    /// `amdhsa.version`, which must be the same in both.
    pub version: Option<[u32; 2]>,
    /// Whether there is an `amdhsa.printf`, which only one may have.
    pub has_printf: bool,
}

/// One item for each metadata note of a code object, linked or not.
pub fn read_metadata(file: &[u8]) -> Result<Vec<MetadataNote>> {
    metadata_notes(file)?.into_iter().map(|map| parse(map).context("damaged kernel metadata")).collect()
}

/// The MessagePack of each metadata note.
pub(super) fn metadata_notes(file: &[u8]) -> Result<Vec<&[u8]>> {
    let mut found = Vec::new();
    // Older versions have no such notes, and pad their own in a way that ELF does not allow.
    if Target::read(file).is_ok_and(|target| target.code_object_version() < 3) {
        return Ok(found);
    }
    for section in read(file)?.object_table()?.iter() {
        let notes = section.notes(LE, file).context("damaged note section")?;
        for note in notes.into_iter().flatten() {
            let note = note.context("damaged note")?;
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                found.push(note.desc());
            }
        }
    }
    Ok(found)
}

fn parse(mut map: &[u8]) -> Result<MetadataNote> {
    let mut metadata = MetadataNote::default();
    for _ in 0..rmp::decode::read_map_len(&mut map)? {
        let key = rmp::decode::read_str_from_slice(map).map_or("", |(key, _)| key);
        let value = skip_value(map).context("a key is truncated")?;
        map = skip_value(value).context("a value is truncated")?;
        match key {
            "amdhsa.version" => metadata.version = Some(parse_version(value)?),
            "amdhsa.printf" => metadata.has_printf = true,
            _ => {}
        }
    }
    Ok(metadata)
}

fn parse_version(mut value: &[u8]) -> Result<[u32; 2]> {
    ensure!(rmp::decode::read_array_len(&mut value)? == 2, "amdhsa.version is not two numbers");
    Ok([rmp::decode::read_int(&mut value)?, rmp::decode::read_int(&mut value)?])
}
