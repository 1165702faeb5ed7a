//! `prune`: dropping the code of other GPUs.

use anyhow::{Result, bail};

use super::examine::with_code;
use super::keep::{Contents, is_spare, refusal, serves_any};
use super::rewrite::{Change, Decision, OtherChanges, Report, Request, rewrite_all};
use super::{holders, tensile};
use crate::base::memory::ok_unless_exhausted;
use crate::formats::container::{DeviceCode, Found};
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;
use crate::io::quoted;
use crate::tree::{Tree, TreeFile};

pub struct Pruned {
    pub reports: Vec<Report>,
    /// The GPUs to keep that nothing in the files runs on.
    pub unserved: Vec<Gpu>,
}

pub fn prune(request: &Request, keep: &[Gpu]) -> Result<Pruned> {
    let (other_changes, unserved) = survey(request.tree, keep)?;
    Ok(Pruned { reports: rewrite_all(request, &Prune { keep }, &other_changes)?, unserved })
}

/// Looks at every file before any is changed. Refuses a `keep` that is mistyped or would empty a library.
fn survey(tree: &Tree, keep: &[Gpu]) -> Result<(OtherChanges, Vec<Gpu>)> {
    // A damaged file gets its error when its turn comes.
    let look = |file: &TreeFile| ok_unless_exhausted(with_code(file, |_, found| Ok(Contents::of(found, keep))));
    let contents = tree.map(&|_| (), |file, _| Ok(look(file)?.flatten())).into_iter().collect::<Result<Vec<_>>>()?;
    let named_for = tensile::gpus_named(tree);
    let targets = || contents.iter().flatten().flat_map(|code| &code.targets).chain(&named_for);

    let is_met = |gpu: &Gpu| targets().any(|target| target.processor == gpu.processor);
    if let Some(gpu) = keep.iter().find(|gpu| !gpu.is_known() && !is_met(gpu)) {
        bail!("{gpu} is not a known GPU, and none of the files has code for it");
    }
    let spare_holders = holders::spare(tree, &contents, keep)?;
    for (file, code) in tree.files.iter().zip(&contents).filter(|(file, _)| !spare_holders.contains(file.path())) {
        // In a directory, a loose code object is one of a set, with others for other GPUs.
        if let Some(code) = code.as_ref().filter(|code| code.keeps_nothing && (!code.is_loose || file.is_named())) {
            bail!(refusal(&quoted(file.path()), &code.targets.iter().map(|gpu| gpu.processor.clone()).collect()));
        }
    }
    // Of the code that is for no one processor, only AMD's own SPIR-V is sure to be for these GPUs.
    let for_amd = || targets().filter(|target| target.is_specific() || target.processor == "amdgcnspirv");
    let unserved = keep.iter().filter(|gpu| !for_amd().any(|target| target.may_serve(gpu))).cloned().collect();
    let mut other_changes = tensile::plan(tree, &contents, keep)?;
    other_changes.removals.extend(spare_holders);
    Ok((other_changes, unserved))
}

struct Prune<'a> {
    keep: &'a [Gpu],
}

impl Prune<'_> {
    /// The indices of the entries that stay.
    fn kept(&self, code: &DeviceCode) -> Vec<usize> {
        let stays = |&index: &usize| !is_spare(&EntryId::parse(&code.entries[index].id).gpu(), self.keep);
        (0..code.entries.len()).filter(stays).collect()
    }
}

impl Change for Prune<'_> {
    type Facts = Contents;

    fn study(&self, _: &TreeFile, found: &Found) -> Result<Contents> {
        Ok(Contents::of(found, self.keep))
    }

    fn screen(&self, file: &Contents, code: &DeviceCode) -> Option<Decision<'static>> {
        if file.keeps_nothing {
            return Some(Decision::Decline("all of its code is for other GPUs".to_owned()));
        }
        if self.kept(code).len() < code.entries.len() {
            return code.pinned.clone().map(Decision::Decline);
        }
        let unknown = code.ids().map(|id| EntryId::parse(id).gpu()).find(|gpu| !serves_any(gpu, self.keep));
        let reason = unknown.map(|gpu| format!("fatlink does not know {gpu}, so its code stays"));
        Some(reason.map_or(Decision::Keep, Decision::Decline))
    }

    fn apply<'c>(&self, _: &Contents, code: &'c DeviceCode) -> Result<Decision<'c>> {
        let subset = code.form.subset(code, &self.kept(code))?;
        Ok(subset.map_or_else(|| Decision::Decline("only binary bundles are pruned".to_owned()), Decision::Replace))
    }
}
