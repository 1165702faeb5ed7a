//! Writing an archive, laid out as AMD's tool does it.

use anyhow::{Context, Result, ensure};
use rmp::encode::{self, ByteBuf};

use super::archive::{Archive, MAGIC, MAX_COMPRESSED, Scheme, VERSION};
use crate::base::{Joined, Source};
use crate::formats::edits::Edits;
use crate::formats::msgpack::Value;

const DATA_START: u64 = 64;
/// The keys of the index that say how and where the payloads are stored.
const STORAGE_KEYS: [&str; 4] = ["compression_scheme", "zstd_offset", "zstd_size", "blobs"];

/// Returns the header of an archive whose data has this size.
fn header(data_size: u64) -> Vec<u8> {
    let mut header = [&MAGIC[..], &VERSION.to_le_bytes(), &(DATA_START + data_size).to_le_bytes()].concat();
    header.resize(DATA_START as usize, 0);
    header
}

fn is_storage_key(key: Value) -> bool {
    STORAGE_KEYS.iter().any(|name| key.text() == Some(name.as_bytes()))
}

/// Whether the value of this key of the index may change with the payloads.
pub fn is_rewritten(key: Value) -> bool {
    is_storage_key(key) || key.text() == Some(b"toc")
}

/// `new` has an item for each ordinal: `None` for a payload that stays.
pub fn archive<'a>(old: &Archive<'a>, scheme: Scheme, new: Vec<Option<Joined<'a>>>) -> Result<Joined<'a>> {
    let mut edits = Edits::new(old.file);
    for record in &old.records {
        let Some(payload) = &new[record.ordinal] else { continue };
        let mut size = ByteBuf::new();
        encode::write_uint(&mut size, content_size(payload, scheme)?)?;
        edits.replace(old.range_of(record.size_field), size.into_vec());
    }

    let (mut data, mut blobs) = (Joined::default(), Vec::new());
    if scheme == Scheme::Zstd {
        data.push((new.len() as u32).to_le_bytes().to_vec());
    }
    for (range, payload) in old.payloads.iter().zip(new) {
        let payload = payload.unwrap_or_else(|| Joined::of(&old.file[range.clone()]));
        if scheme == Scheme::Zstd {
            data.push((payload.size() as u32).to_le_bytes().to_vec());
        }
        blobs.push((DATA_START + data.size(), payload.size()));
        data.push(payload);
    }
    ensure!(scheme == Scheme::Plain || data.size() <= MAX_COMPRESSED, "it would be too large for AMD's reader");

    let kept = Vec::from_iter(old.index.iter().filter(|(key, _)| !is_storage_key(*key)));
    let (storage_keys, storage) = storage(scheme, data.size(), &blobs)?;
    let mut map = ByteBuf::new();
    encode::write_map_len(&mut map, kept.len() as u32 + storage_keys)?;
    let mut file = Joined::of(header(data.size()));
    file.push(data);
    file.push(map.into_vec());
    for &(key, value) in kept {
        file.push(edits.take(old.range_of(key).start..old.range_of(value).end)?);
    }
    file.push(storage);
    Ok(file)
}

/// The number of pairs that end the index, and their bytes. Each blob is an offset and a size.
fn storage(scheme: Scheme, data_size: u64, blobs: &[(u64, u64)]) -> Result<(u32, Vec<u8>)> {
    let mut bytes = ByteBuf::new();
    let numbers = |bytes: &mut ByteBuf, pairs: [(&str, u64); 2]| {
        pairs.into_iter().try_for_each(|(key, number)| {
            encode::write_str(bytes, key)?;
            encode::write_uint(bytes, number).map(drop)
        })
    };
    encode::write_str(&mut bytes, "compression_scheme")?;
    encode::write_str(&mut bytes, scheme.name())?;
    if scheme == Scheme::Zstd {
        numbers(&mut bytes, [("zstd_offset", DATA_START), ("zstd_size", data_size)])?;
        return Ok((3, bytes.into_vec()));
    }
    encode::write_str(&mut bytes, "blobs")?;
    encode::write_array_len(&mut bytes, blobs.len() as u32)?;
    for &(offset, size) in blobs {
        encode::write_map_len(&mut bytes, 2)?;
        numbers(&mut bytes, [("offset", offset), ("size", size)])?;
    }
    Ok((2, bytes.into_vec()))
}

/// The size of the code in a payload that is about to be written.
fn content_size(payload: &Joined, scheme: Scheme) -> Result<u64> {
    const MAX_FRAME_HEADER_LENGTH: u64 = 18;
    if scheme == Scheme::Plain {
        return Ok(payload.size());
    }
    let mut start = vec![0; payload.size().min(MAX_FRAME_HEADER_LENGTH) as usize];
    payload.read_at(0, &mut start)?;
    zstd::zstd_safe::get_frame_content_size(&start).ok().flatten().context("a new frame does not state its size")
}
