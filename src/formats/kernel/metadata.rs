//! The notes in which a code object describes its kernels to the runtime.
//!
//! Each is a MessagePack map. A link only concatenates them; the runtime joins their kernel lists
//! at load, and silently skips a note that it cannot join to the first.

use anyhow::{Context, Result, bail};
use object::read::elf::SectionHeader;
use rmp::Marker;

use super::{LE, sections};

const NT_AMDGPU_METADATA: u32 = 32;

/// What decides whether the runtime can join one note to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// `amdhsa.version`, which must be the same in both.
    pub version: Option<[u32; 2]>,
    /// Whether there is an `amdhsa.printf`, which only one may have.
    pub has_printf: bool,
}

/// One item for each metadata note of a code object, linked or not.
pub fn read_metadata(file: &[u8]) -> Result<Vec<Metadata>> {
    let mut found = Vec::new();
    for section in sections(file)?.iter() {
        let notes = section.notes(LE, file).context("damaged note section")?;
        for note in notes.into_iter().flatten() {
            let note = note.context("damaged note")?;
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                found.push(parse(note.desc()).context("damaged kernel metadata")?);
            }
        }
    }
    Ok(found)
}

fn parse(mut map: &[u8]) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    for _ in 0..rmp::decode::read_map_len(&mut map)? {
        let key = rmp::decode::read_str_from_slice(map).map_or("", |(key, _)| key);
        let value = skip_value(map).context("a key is cut short")?;
        map = skip_value(value).context("a value is cut short")?;
        match key {
            "amdhsa.version" => metadata.version = Some(parse_version(value)?),
            "amdhsa.printf" => metadata.has_printf = true,
            _ => {}
        }
    }
    Ok(metadata)
}

fn parse_version(mut value: &[u8]) -> Result<[u32; 2]> {
    if rmp::decode::read_array_len(&mut value)? != 2 {
        bail!("amdhsa.version is not two numbers");
    }
    Ok([rmp::decode::read_int(&mut value)?, rmp::decode::read_int(&mut value)?])
}

/// The bytes after the first value. It counts instead of recursing, so depth costs nothing.
fn skip_value(mut bytes: &[u8]) -> Option<&[u8]> {
    let mut pending = 1u64;
    while pending > 0 {
        let marker = Marker::from_u8(*bytes.split_off_first()?);
        let mut length = |width: usize| {
            let digits = bytes.split_off(..width)?;
            Some(digits.iter().fold(0, |sum, &digit| sum << 8 | u64::from(digit)))
        };
        let (size, children) = match marker {
            Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => (0, 0),
            Marker::FixStr(size) => (size.into(), 0),
            Marker::U8 | Marker::I8 => (1, 0),
            Marker::U16 | Marker::I16 | Marker::FixExt1 => (2, 0),
            Marker::U32 | Marker::I32 | Marker::F32 => (4, 0),
            Marker::U64 | Marker::I64 | Marker::F64 => (8, 0),
            Marker::FixExt2 => (3, 0),
            Marker::FixExt4 => (5, 0),
            Marker::FixExt8 => (9, 0),
            Marker::FixExt16 => (17, 0),
            Marker::Str8 | Marker::Bin8 => (length(1)?, 0),
            Marker::Str16 | Marker::Bin16 => (length(2)?, 0),
            Marker::Str32 | Marker::Bin32 => (length(4)?, 0),
            Marker::Ext8 => (length(1)? + 1, 0),
            Marker::Ext16 => (length(2)? + 1, 0),
            Marker::Ext32 => (length(4)? + 1, 0),
            Marker::FixArray(count) => (0, count.into()),
            Marker::Array16 => (0, length(2)?),
            Marker::Array32 => (0, length(4)?),
            Marker::FixMap(count) => (0, 2 * u64::from(count)),
            Marker::Map16 => (0, 2 * length(2)?),
            Marker::Map32 => (0, 2 * length(4)?),
            Marker::Reserved => return None,
        };
        bytes = bytes.get(usize::try_from(size).ok()?..)?;
        pending = (pending - 1).checked_add(children)?;
    }
    Some(bytes)
}
