//! What `--keep` means for one target, and for one file.

use std::collections::{BTreeMap, BTreeSet};

use crate::formats::container::{Found, Room};
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;

pub fn serves_any(target: &Gpu, keep: &[Gpu]) -> bool {
    keep.iter().any(|gpu| target.may_serve(gpu))
}

/// Whether code for this target can go. A GPU that we do not know may be a kept one under a newer name.
pub fn is_spare(target: &Gpu, keep: &[Gpu]) -> bool {
    target.is_known() && !serves_any(target, keep)
}

/// What a file holds, as far as pruning it goes.
pub struct Contents {
    pub targets: Vec<Gpu>,
    /// It has code, and none of it runs on a kept GPU.
    pub keeps_nothing: bool,
    /// It has code, and all of it can go.
    pub is_spare: bool,
    pub is_loose: bool,
    /// The files that it holds code for, by their names, each with the targets of that code.
    pub owners: BTreeMap<Vec<u8>, Vec<Gpu>>,
    pub has_references: bool,
}

impl Contents {
    pub fn of(found: &Found, keep: &[Gpu]) -> Self {
        let rows = found.code.iter().flat_map(|code| &code.entries).filter(|row| row.size > 0);
        let ids: BTreeSet<&str> = rows.map(|row| row.id.as_str()).collect();
        let targets: Vec<_> =
            ids.into_iter().map(EntryId::parse).filter(|id| !id.is_host()).map(|id| id.gpu()).collect();
        let keeps_nothing = !targets.is_empty() && !targets.iter().any(|target| serves_any(target, keep));
        let is_spare = keeps_nothing && targets.iter().all(Gpu::is_known);
        let mut owners: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let owned = found.owners().into_iter().zip(&found.code);
        for (owner, id) in BTreeSet::from_iter(owned.flat_map(|(owner, code)| code.ids().map(move |id| (owner, id)))) {
            owners.entry(owner.to_vec()).or_default().push(EntryId::parse(id).gpu());
        }
        let has_references = found.code.iter().any(|code| code.reference.is_some());
        Self { owners, has_references, targets, keeps_nothing, is_spare, is_loose: found.room() == Room::WholeFile }
    }
}

pub fn refusal(library: &str, processors: &BTreeSet<String>) -> String {
    let processors = processors.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    format!("{library}: --keep would leave it with no device code (it has {processors}); nothing was changed")
}
