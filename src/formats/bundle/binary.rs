//! The binary layout, which is what a GPU runtime loads.
//!
//! ```text
//! "__CLANG_OFFLOAD_BUNDLE__", u64 count
//! for each entry: u64 offset, u64 size, u64 length of the ID, the ID
//! the payloads, each at the next multiple of the alignment, with zeros between
//! ```

use std::io::{ErrorKind, Read};
use std::num::NonZeroU32;

use anyhow::{Result, bail, ensure};

use super::entry::{EntryHeader, MAGIC, stored_id};
use crate::base::{Joined, Source};
use crate::formats::entry_id::EntryId;

/// The alignment that clang and Tensile give a fat binary, whose code objects a runtime uses where they lie.
pub const PAGE: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// The ID of the empty first entry that clang and Tensile give a fat binary.
pub const HOST_ID: &str = "host-x86_64-unknown-linux-gnu-";

const MAX_ENTRIES: u64 = 1 << 20;
const MAX_ID_LENGTH: u64 = EntryId::LONGEST as u64;
const MAX_TABLE_SIZE: u64 = 128 << 20;
const COUNT_END: u64 = MAGIC.len() as u64 + 8;
const ROW_SIZE: u64 = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryTable {
    pub headers: Vec<EntryHeader>,
    /// Where the last payload ends.
    pub bundle_size: u64,
}

impl EntryTable {
    /// Reads no further than the table. Every header is checked to lie within `available` bytes.
    pub fn read(mut source: impl Read, available: u64) -> Result<Self> {
        ensure!(read_array::<24>(&mut source)? == MAGIC.as_bytes(), "not a binary offload bundle");
        let count = u64::from_le_bytes(read_array(&mut source)?);
        ensure!(count <= MAX_ENTRIES, "the bundle claims {count} entries; the limit is {MAX_ENTRIES}");
        let mut headers = Vec::new();
        let mut table_size = COUNT_END;
        for index in 0..count {
            let mut integer = || read_array(&mut source).map(u64::from_le_bytes);
            let (offset, size, id_size) = (integer()?, integer()?, integer()?);
            ensure!((1..=MAX_ID_LENGTH).contains(&id_size), "entry {index} of {count} claims an ID of {id_size} bytes");
            table_size += ROW_SIZE + id_size;
            ensure!(table_size <= MAX_TABLE_SIZE, "the bundle's table is larger than {MAX_TABLE_SIZE} bytes");
            let mut id = vec![0; id_size as usize];
            read_exact(&mut source, &mut id)?;
            let id = stored_id(&id)?.to_owned();
            ensure!(
                offset.checked_add(size).is_some_and(|end| end <= available),
                "entry {id} claims {size} bytes at {offset:#x}, past the end of the bundle"
            );
            headers.push(EntryHeader { id, offset, size });
        }
        if let Some(header) = headers.iter().find(|header| header.size > 0 && header.offset < table_size) {
            bail!("entry {} starts inside the bundle's table", header.id);
        }
        let bundle_size = headers.iter().map(|header| header.offset + header.size).fold(table_size, u64::max);
        Ok(Self { headers, bundle_size })
    }
}

fn read_array<const N: usize>(source: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    read_exact(source, &mut bytes).map(|()| bytes)
}

fn read_exact(source: &mut impl Read, bytes: &mut [u8]) -> Result<()> {
    match source.read_exact(bytes) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!("the bundle's table is truncated"),
        other => Ok(other?),
    }
}

/// Plans a bundle of these IDs and payloads, and copies nothing.
pub fn layout<'a, 'id, S: Source + 'a>(
    entries: impl IntoIterator<Item = (&'id str, S)>,
    alignment: NonZeroU32,
) -> Joined<'a> {
    let entries: Vec<_> = entries.into_iter().collect();
    let mut table = MAGIC.as_bytes().to_vec();
    table.extend((entries.len() as u64).to_le_bytes());
    let mut end = COUNT_END + entries.iter().map(|(id, _)| ROW_SIZE + id.len() as u64).sum::<u64>();
    let mut offsets = Vec::new();
    for (id, payload) in &entries {
        let offset = end.next_multiple_of(alignment.get().into());
        table.extend([offset, payload.size(), id.len() as u64].map(u64::to_le_bytes).as_flattened());
        table.extend(id.as_bytes());
        offsets.push(offset);
        end = offset + payload.size();
    }
    let mut bundle = Joined::default();
    bundle.push(table);
    for (offset, (_, payload)) in offsets.into_iter().zip(entries) {
        bundle.pad_to(offset);
        bundle.push(payload);
    }
    bundle
}
