//! `list`: the entries of a file, from its tables alone.

use anyhow::Result;

use super::examine::with_code;
use crate::formats::container::DeviceCode;
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;
use crate::tree::TreeFile;

pub struct ListedEntry {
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

pub fn list(file: &TreeFile) -> Result<Vec<ListedEntry>> {
    let entries = with_code(file, |_, found| Ok(found.code.iter().enumerate().flat_map(entries_of).collect()))?;
    Ok(entries.unwrap_or_default())
}

fn entries_of((bundle, code): (usize, &DeviceCode)) -> Vec<ListedEntry> {
    let total: u128 = code.entries.iter().map(|row| u128::from(row.size)).sum();
    let (mut raw_so_far, mut stored_so_far) = (0, 0);
    let entries = code.entries.iter().map(|row| {
        // Rounding the running total makes the shares add up exactly.
        raw_so_far += u128::from(row.size);
        let stored_end = (raw_so_far.saturating_mul(code.stored.len() as u128) / total.max(1)) as u64;
        let share = stored_end - std::mem::replace(&mut stored_so_far, stored_end);
        ListedEntry {
            member: code.member.map(|name| String::from_utf8_lossy(name).into_owned()),
            bundle,
            id: row.id.clone(),
            target: EntryId::parse(&row.id).gpu(),
            size: row.size,
            stored_size: if code.is_compressed() { share } else { row.size },
            compressed: code.is_compressed(),
        }
    });
    entries.collect()
}
