//! Dropping the code of other GPUs.

use anyhow::{Result, bail};

use super::examine::with_code;
use super::keep::{Contents, is_spare, refusal, serves_any};
use super::step::{NewForm, Step, digest, subset};
use super::tensile::{self, Plan};
use crate::formats::compressed::{self, Check};
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;
use crate::formats::host::{Kind, Piece};
use crate::io::memory::ok_unless_exhausted;
use crate::io::quoted;
use crate::tree::{Tree, TreeFile};

#[derive(Default)]
pub struct Survey {
    pub plan: Plan,
    /// The GPUs to keep that nothing in the files runs on.
    pub unserved: Vec<Gpu>,
}

/// Looks at every file before any is changed. Refuses a `keep` that is mistyped or would empty a library.
pub fn survey(tree: &Tree, keep: &[Gpu]) -> Result<Survey> {
    // A damaged file gets its error when its turn comes.
    let look = |file: &TreeFile| ok_unless_exhausted(with_code(file, |_, code| Ok(Contents::of(code, keep))));
    let contents = tree.map(&|_| (), |file, _| Ok(look(file)?.flatten())).into_iter().collect::<Result<Vec<_>>>()?;
    let named_for = tensile::gpus_named(tree);
    let targets = || contents.iter().flatten().flat_map(|code| &code.targets).chain(&named_for);

    let is_met = |gpu: &Gpu| targets().any(|target| target.processor == gpu.processor);
    if let Some(gpu) = keep.iter().find(|gpu| !gpu.is_known() && !is_met(gpu)) {
        bail!("{gpu} is not a known GPU, and none of the files has code for it");
    }
    for (file, code) in tree.files.iter().zip(&contents) {
        // In a directory, a loose code object is one of a set, with others for other GPUs.
        if let Some(code) = code.as_ref().filter(|code| code.keeps_nothing && (!code.is_loose || file.is_named())) {
            bail!(refusal(&quoted(file.path()), &code.targets.iter().map(|gpu| gpu.processor.clone()).collect()));
        }
    }
    // Of the code that is for no one processor, only AMD's own SPIR-V is sure to be for these GPUs.
    let for_amd = || targets().filter(|target| target.is_specific() || target.processor == "amdgcnspirv");
    let unserved = keep.iter().filter(|gpu| !for_amd().any(|target| target.may_serve(gpu))).cloned().collect();
    Ok(Survey { plan: tensile::plan(tree, &contents, keep)?, unserved })
}

fn keeps_entry(id: &str, keep: &[Gpu]) -> bool {
    !is_spare(&EntryId::parse(id).gpu(), keep)
}

/// As [`super::Compression::screen`].
pub fn screen(piece: &Piece, keep: &[Gpu]) -> Option<Step> {
    match &piece.pinned {
        _ if piece.entries.iter().all(|row| keeps_entry(&row.id, keep)) => {
            let unknown =
                piece.entries.iter().map(|row| EntryId::parse(&row.id).gpu()).find(|gpu| !serves_any(gpu, keep));
            Some(
                unknown
                    .map_or(Step::Keep, |gpu| Step::Decline(format!("fatlink does not know {gpu}, so its code stays"))),
            )
        }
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
