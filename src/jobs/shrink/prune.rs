//! Dropping the code of other GPUs.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::step::{NewForm, Step, digest, subset};
use super::tensile::{self, Removals};
use crate::formats::compressed::{self, Check};
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;
use crate::formats::host::{DeviceCode, Kind, Piece};
use crate::io::quoted;
use crate::tree::{Tree, TreeFile};

pub fn is_kept(target: &Gpu, keep: &[Gpu]) -> bool {
    keep.iter().any(|gpu| target.may_serve(gpu))
}

fn keeps_entry(id: &str, keep: &[Gpu]) -> bool {
    is_kept(&EntryId::parse(id).gpu(), keep)
}

/// What a file holds, as far as pruning it goes.
pub struct Contents {
    pub targets: BTreeSet<String>,
    pub keeps_nothing: bool,
    is_loose: bool,
}

impl Contents {
    pub fn of(code: &DeviceCode, keep: &[Gpu]) -> Self {
        let rows = code.pieces.iter().flat_map(|piece| &piece.entries).filter(|row| row.size > 0);
        let ids: BTreeSet<&str> = rows.map(|row| row.id.as_str()).collect();
        let targets: Vec<_> =
            ids.into_iter().map(EntryId::parse).filter(|id| !id.is_host()).map(|id| id.gpu()).collect();
        Self {
            keeps_nothing: !targets.is_empty() && !targets.iter().any(|target| is_kept(target, keep)),
            targets: targets.into_iter().map(|target| target.processor).collect(),
            is_loose: code.is_loose(),
        }
    }
}

/// Looks at every file before any is changed. Refuses a `keep` that is mistyped or would empty a library, and
/// otherwise returns the files that go altogether.
pub fn survey(sources: &Tree, keep: &[Gpu]) -> Result<Removals> {
    // A damaged file gets its error when its turn comes.
    let look = |source: &TreeFile| super::with_code(source, |_, code| Ok(Contents::of(code, keep))).ok().flatten();
    let contents = sources.map(&|_| (), |source, _| look(source));

    let is_met = |gpu: &Gpu| contents.iter().flatten().any(|file| file.targets.contains(&gpu.processor));
    if let Some(gpu) = keep.iter().find(|gpu| !gpu.is_known() && !is_met(gpu)) {
        bail!("{gpu} is not a known GPU, and none of the files has code for it");
    }
    for (source, contents) in sources.files.iter().zip(&contents) {
        // In a directory, a loose code object is one of a set, with others for other GPUs.
        if let Some(file) = contents.as_ref().filter(|file| file.keeps_nothing && (!file.is_loose || source.is_named()))
        {
            bail!(refusal(&quoted(source.path()), &file.targets));
        }
    }
    tensile::removals(sources, &contents, keep)
}

pub fn refusal(library: &str, targets: &BTreeSet<String>) -> String {
    let targets = targets.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    format!("{library}: --keep would leave it with no device code (it has {targets}); nothing was changed")
}

/// As [`super::Compression::screen`].
pub fn screen(piece: &Piece, keep: &[Gpu]) -> Option<Step> {
    match &piece.pinned {
        _ if piece.entries.iter().all(|row| keeps_entry(&row.id, keep)) => Some(Step::Keep),
        Some(reason) => Some(Step::Decline(reason.clone())),
        None if !matches!(piece.kind, Kind::Bundle(_)) => {
            Some(Step::Decline("only binary bundles are pruned".to_owned()))
        }
        None => None,
    }
}

pub fn apply(piece: &Piece, keep: &[Gpu]) -> Result<Step> {
    let kept: Vec<_> = (0..piece.entries.len()).filter(|&index| keeps_entry(&piece.entries[index].id, keep)).collect();
    let content = piece.content(Check::Damage)?;
    let plain = subset(piece, &content, &kept);
    if !piece.is_compressed() {
        return Ok(Step::Replace(NewForm::Subset(kept), digest(&plain)?));
    }
    let at_level = |level| compressed::compress_to_vec(&plain, compressed::Options { level, ..Default::default() });
    let mut container = at_level(compressed::DEFAULT_LEVEL)?;
    if container.len() >= piece.stored.len() {
        container = at_level(compressed::SMALLEST_LEVEL)?;
    }
    Step::compressed(container, &plain)
}
