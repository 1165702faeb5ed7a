//! The entries of a file, from its tables alone.

use anyhow::Result;

use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;
use crate::formats::host::Piece;
use crate::tree::TreeFile;

pub struct Entry {
    /// The archive member that holds it.
    pub member: Option<String>,
    /// The index in the file of its bundle, SYCL image or other container.
    pub bundle: usize,
    pub id: String,
    pub target: Gpu,
    pub size: u64,
    /// Of a compressed bundle, the share that its raw size has.
    pub stored_size: u64,
    pub compressed: bool,
}

pub fn list(source: &TreeFile) -> Result<Vec<Entry>> {
    let entries =
        super::with_code(source, |_, code| Ok(code.pieces.iter().enumerate().flat_map(entries_of).collect()))?;
    Ok(entries.unwrap_or_default())
}

fn entries_of((bundle, piece): (usize, &Piece)) -> Vec<Entry> {
    let total: u128 = piece.entries.iter().map(|row| u128::from(row.size)).sum();
    let (mut raw_so_far, mut stored_so_far) = (0, 0);
    let entries = piece.entries.iter().map(|row| {
        // Rounding the running total makes the shares add up exactly.
        raw_so_far += u128::from(row.size);
        let stored_end = (raw_so_far.saturating_mul(piece.stored.len() as u128) / total.max(1)) as u64;
        let share = stored_end - std::mem::replace(&mut stored_so_far, stored_end);
        Entry {
            member: piece.member.map(|name| String::from_utf8_lossy(name).into_owned()),
            bundle,
            id: row.id.clone(),
            target: EntryId::parse(&row.id).gpu(),
            size: row.size,
            stored_size: if piece.is_compressed() { share } else { row.size },
            compressed: piece.is_compressed(),
        }
    });
    entries.collect()
}
