//! `prune`: dropping the code of other GPUs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Context, Result, bail, ensure};

use super::examine::with_all_code;
use super::keep::{PruningSummary, is_spare, refusal, serves_any, surely_serves};
use super::loose_files::{self, LooseFiles};
use super::rewrite::{
    Change, Decision, FileReport, OtherChanges, RewriteRequest, Variant, rewrite_all, rewrite_variants,
};
use super::{kpack, tensile};
use crate::base::memory::ok_unless_exhausted;
use crate::formats::container::{DeviceCode, FoundCode};
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;
use crate::io::quoted;
use crate::tree::{Tree, TreeFile};

pub struct PruneResult {
    pub reports: Vec<FileReport>,
    /// The GPUs to keep that nothing in the files runs on.
    pub unserved: Vec<Gpu>,
}

/// `delete_files` extends what is done in a Tensile directory to every file that is nothing but other GPUs' code.
pub fn prune(request: &RewriteRequest, keep: &[Gpu], delete_files: bool) -> Result<PruneResult> {
    let (other_changes, unserved) = plan(request.tree, &survey(request.tree)?, keep, delete_files)?;
    Ok(PruneResult { reports: rewrite_all(request, &Prune { keep, delete_files }, &other_changes)?, unserved })
}

/// The copy for one GPU.
pub struct PrunedCopy {
    pub gpu: Gpu,
    pub output: PathBuf,
    pub pruned: PruneResult,
}

/// Writes a copy below `directory` for each of `gpus`, or for each GPU in the files if that is empty. A GPU that is
/// refused does not stop the others.
pub fn prune_each(
    request: &RewriteRequest,
    directory: &Path,
    gpus: &[Gpu],
    delete_files: bool,
    mut note_refusal: impl FnMut(anyhow::Error),
) -> Result<Vec<PrunedCopy>> {
    let (tree, contents) = (request.tree, survey(request.tree)?);
    let mut gpus = gpus.to_vec();
    if gpus.is_empty() {
        let targets = contents.iter().flatten().flat_map(|code| code.prunable.clone()).chain(tensile::gpus_named(tree));
        gpus.extend(targets.filter(Gpu::is_specific).map(|gpu| Gpu { features: Vec::new(), ..gpu }));
        ensure!(!gpus.is_empty(), "none of the files has code for a GPU that could be kept");
    }
    let (mut copies, mut other_changes) = (Vec::new(), Vec::new());
    for (name, gpu) in BTreeMap::from_iter(gpus.into_iter().map(|gpu| (gpu.to_string().replace(':', "-"), gpu))) {
        let planned = plan(tree, &contents, slice::from_ref(&gpu), delete_files).and_then(|planned| {
            // The name may have come from inside a file.
            let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-_".contains(&byte));
            ensure!(is_plain, "that is no name for a directory");
            Ok(planned)
        });
        match planned.with_context(|| format!("no copy for {}", gpu.to_string().escape_debug())) {
            Ok((others, unserved)) => {
                // The slash makes the output a directory, even where there is only one file to put in it.
                let output = directory.join(name + "/");
                copies.push(PrunedCopy { gpu, output, pruned: PruneResult { reports: Vec::new(), unserved } });
                other_changes.push(others);
            }
            Err(refusal) => note_refusal(refusal),
        }
    }
    let changes = Vec::from_iter(copies.iter().map(|copy| Prune { keep: slice::from_ref(&copy.gpu), delete_files }));
    let variants = copies.iter().zip(&changes).zip(&other_changes);
    let variants = variants.map(|((copy, change), others)| Variant { output: Some(&copy.output), change, others });
    let reports = rewrite_variants(request, &Vec::from_iter(variants))?;
    copies.iter_mut().zip(reports).for_each(|(copy, reports)| copy.pruned.reports = reports);
    Ok(copies)
}

/// Looks at every file before any is changed.
fn survey(tree: &Tree) -> Result<Vec<Option<PruningSummary>>> {
    // A damaged file gets its error when its turn comes.
    let look =
        |file: &TreeFile| ok_unless_exhausted(with_all_code(file, |_, found| Ok(PruningSummary::unjudged(found))));
    tree.map(&|_| (), |file, _| Ok(look(file)?.and_then(|examined| examined.result))).into_iter().collect()
}

/// Gives the files to delete or edit, and the kept GPUs that nothing runs on. Refuses a `keep` that is mistyped or
/// would empty a library.
fn plan(
    tree: &Tree,
    surveyed: &[Option<PruningSummary>],
    keep: &[Gpu],
    delete_files: bool,
) -> Result<(OtherChanges, Vec<Gpu>)> {
    let contents = Vec::from_iter(surveyed.iter().map(|code| Some(code.clone()?.judged(keep))));
    let named_for = tensile::gpus_named(tree);
    let targets = || contents.iter().flatten().flat_map(|code| &code.targets).chain(&named_for);

    let is_met = |gpu: &Gpu| targets().any(|target| target.processor == gpu.processor);
    if let Some(gpu) = keep.iter().find(|gpu| !gpu.is_known() && !is_met(gpu)) {
        bail!("{gpu} is not a known GPU, and none of the files has code for it");
    }
    let removable_archives = kpack::removable_archives(tree, &contents, keep)?;
    for (file, code) in tree.files.iter().zip(&contents).filter(|(file, _)| !removable_archives.contains(file.path())) {
        // In a directory, a loose code object is one of a set, with others for other GPUs.
        let is_one_of_a_set = |code: &PruningSummary| code.is_loose && (delete_files || !file.is_named());
        if let Some(code) = code.as_ref().filter(|code| code.keeps_nothing && !is_one_of_a_set(code)) {
            bail!(refusal(&quoted(file.path()), &code.targets.iter().map(|gpu| gpu.processor.clone()).collect()));
        }
    }
    let is_served = |gpu: &Gpu| targets().any(|target| surely_serves(target, gpu));
    let loose = if delete_files { loose_files::survey(tree, &contents, keep) } else { LooseFiles::default() };
    if !loose.candidates.is_empty() && !loose.is_any_borrowed && !keep.iter().any(is_served) {
        let others = if tree.roots.len() > 1 { " with the other paths" } else { "" };
        bail!(refusal(&(quoted(&tree.roots[0]) + others), &targets().map(|gpu| gpu.processor.clone()).collect()));
    }
    let unserved = keep.iter().filter(|gpu| !is_served(gpu)).cloned().collect();
    let mut other_changes = tensile::plan(tree, &contents, keep, &loose.candidates)?;
    other_changes.removals.extend(removable_archives);
    Ok((other_changes, unserved))
}

struct Prune<'a> {
    keep: &'a [Gpu],
    delete_files: bool,
}

impl Prune<'_> {
    /// The indices of the entries that stay.
    fn kept(&self, code: &DeviceCode) -> Vec<usize> {
        let stays = |&index: &usize| !is_spare(&EntryId::parse(&code.entries[index].id).gpu(), self.keep);
        (0..code.entries.len()).filter(stays).collect()
    }
}

impl Change for Prune<'_> {
    type FileSummary = PruningSummary;

    fn summarise(&self, _: &TreeFile, found: &FoundCode) -> Result<PruningSummary> {
        PruningSummary::of(found, self.keep)
    }

    fn decide_cheaply(&self, file: &PruningSummary, code: &DeviceCode) -> Option<Decision<'static>> {
        if file.keeps_nothing {
            let advice = match (file.may_be_deleted, self.delete_files) {
                (true, false) => "; to delete such files, add --delete-files",
                (true, true) => ", but its path, a link or a catalogue shows that a kept GPU may use it",
                (false, _) => "",
            };
            return Some(Decision::Decline(format!("all of its code is for other GPUs{advice}")));
        }
        if self.kept(code).len() < code.entries.len() {
            return code.pinned.clone().map(Decision::Decline);
        }
        let unknown = code.ids().map(|id| EntryId::parse(id).gpu()).find(|gpu| !serves_any(gpu, self.keep));
        let reason = unknown.map(|gpu| format!("fatlink does not know {gpu}, so its code stays"));
        Some(reason.map_or(Decision::Keep, Decision::Decline))
    }

    fn apply<'c>(&self, _: &PruningSummary, code: &'c DeviceCode) -> Result<Decision<'c>> {
        let subset = code.form.subset(code, &self.kept(code))?;
        Ok(subset.map_or_else(|| Decision::Decline("only binary bundles are pruned".to_owned()), Decision::Replace))
    }
}
