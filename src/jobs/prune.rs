//! `prune`: dropping the code of other GPUs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Context, Result, ensure};

use super::deletion::{self, DeletionRules, PruneFindings};
use super::examine::with_all_code;
use super::keep::{PruningSummary, is_spare, serves_any};
use super::rewrite::{Change, Decision, FileReport, RewriteRequest, Variant, rewrite_all, rewrite_variants};
use super::tensile;
use crate::base::memory::ok_unless_exhausted;
use crate::formats::container::{DeviceCode, FoundCode};
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;
use crate::tree::{Tree, TreeFile};

pub struct PruneResult {
    pub reports: Vec<FileReport>,
    pub findings: PruneFindings,
}

/// `delete_files` extends what is done in a Tensile directory to every file that is nothing but other GPUs' code.
pub fn prune(request: &RewriteRequest, keep: &[Gpu], delete_files: bool) -> Result<PruneResult> {
    let rules = DeletionRules { keep, delete_files, is_copy: request.output.is_some() };
    let (other_changes, findings) = deletion::plan(request.tree, &survey(request.tree)?, rules)?;
    Ok(PruneResult { reports: rewrite_all(request, &Prune { keep, delete_files }, &other_changes)?, findings })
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
        let rules = DeletionRules { keep: slice::from_ref(&gpu), delete_files, is_copy: true };
        let planned = deletion::plan(tree, &contents, rules).and_then(|planned| {
            // The name may have come from inside a file.
            let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-_".contains(&byte));
            ensure!(is_plain, "that is no name for a directory");
            Ok(planned)
        });
        match planned.with_context(|| format!("no copy for {}", gpu.to_string().escape_debug())) {
            Ok((others, findings)) => {
                // The slash makes the output a directory, even where there is only one file to put in it.
                let output = directory.join(name + "/");
                copies.push(PrunedCopy { gpu, output, pruned: PruneResult { reports: Vec::new(), findings } });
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
