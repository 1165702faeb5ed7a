//! What `--keep` means for one target, and for one file.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::formats::bundle::Row;
use crate::formats::container::{DeviceCode, Found, Room};
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;

pub fn serves_any(target: &Gpu, keep: &[Gpu]) -> bool {
    keep.iter().any(|gpu| target.may_serve(gpu))
}

/// Whether code for this target can go. A GPU that we do not know may be a kept one under a newer name.
pub fn is_spare(target: &Gpu, keep: &[Gpu]) -> bool {
    target.is_known() && !serves_any(target, keep)
}

/// Of the code that is for no one processor, only AMD's own SPIR-V is sure to be for a GPU that can be kept.
pub fn surely_serves(target: &Gpu, gpu: &Gpu) -> bool {
    (target.is_specific() || target.processor == "amdgcnspirv") && target.may_serve(gpu)
}

/// What a file holds, as far as pruning it goes.
pub struct Contents {
    pub targets: Vec<Gpu>,
    /// It has code that is not embedded, and none of its code runs on a kept GPU.
    pub keeps_nothing: bool,
    /// It has code, and all of it can go.
    pub is_spare: bool,
    pub is_loose: bool,
    /// It is nothing but code that can go, and no other file is known to own it.
    pub may_be_deleted: bool,
    /// The files that it holds code for, by their names, each with the targets of that code.
    pub owners: BTreeMap<Vec<u8>, Vec<Gpu>>,
    pub has_references: bool,
}

impl Contents {
    pub fn of(found: &Found, keep: &[Gpu]) -> Result<Self> {
        let targets = targets_of(found.code.iter());
        let prunable = targets_of(found.code.iter().filter(|code| !code.is_embedded));
        let is_kept = |target: &Gpu| keep.iter().any(|gpu| surely_serves(target, gpu));
        let keeps_nothing = !prunable.is_empty()
            && !prunable.iter().any(|target| serves_any(target, keep))
            && !targets_of(found.embedded()?.code.iter()).iter().any(is_kept);
        let is_loose = found.room() == Room::WholeFile;
        let is_for_host = |row: &Row| row.size > 0 && EntryId::parse(&row.id).is_host();
        let is_all_spare = !targets.is_empty()
            && targets.iter().all(|target| is_spare(target, keep))
            && !found.code.iter().flat_map(|code| &code.entries).any(is_for_host);
        let is_spare = keeps_nothing && targets.iter().all(Gpu::is_known);
        let mut owners: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let owned = found.owners().into_iter().zip(&found.code);
        for (owner, id) in BTreeSet::from_iter(owned.flat_map(|(owner, code)| code.ids().map(move |id| (owner, id)))) {
            owners.entry(owner.to_vec()).or_default().push(EntryId::parse(id).gpu());
        }
        let has_references = found.code.iter().any(|code| code.reference.is_some());
        let may_be_deleted = is_loose && is_all_spare && owners.is_empty();
        Ok(Self { owners, has_references, targets, keeps_nothing, is_spare, is_loose, may_be_deleted })
    }
}

fn targets_of<'c, 'f: 'c>(code: impl Iterator<Item = &'c DeviceCode<'f>>) -> Vec<Gpu> {
    let rows = code.flat_map(|code| &code.entries).filter(|row| row.size > 0);
    let ids: BTreeSet<&str> = rows.map(|row| row.id.as_str()).collect();
    ids.into_iter().map(EntryId::parse).filter(|id| !id.is_host()).map(|id| id.gpu()).collect()
}

pub fn refusal(library: &str, processors: &BTreeSet<String>) -> String {
    let processors = processors.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    format!("{library}: --keep would leave it with no device code (it has {processors}); nothing was changed")
}
