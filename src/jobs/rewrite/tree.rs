//! One change, or several variants of it, to every file below some paths.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::change::Change;
use super::estimate::{Tarball, TarringPublisher};
use super::file::{WantedResult, rewrite_each};
use super::outcome::{FileReport, FileResult, Outcome};
use super::publisher::{Destination, OnDisk};
use super::request::{OtherChanges, RewriteRequest, Variant};
use super::signed::{UnlessSigned, signed_digests};
use super::wheel::rewrite_wheel;
use crate::base::memory;
use crate::base::threads::map_largest_first;
use crate::formats::download;
use crate::formats::security_catalogue::SignedDigests;
use crate::io::{AtPath, names_a_file};
use crate::tree::{OutputTree, Progress, TreeFile, TreeName, batches, map_files, with_full_progress};

/// A failure with one file does not stop the others. The outer error is a refusal of the whole request, or a failure
/// to copy the directories and links around the files.
pub fn rewrite_all(request: &RewriteRequest, change: &impl Change, others: &OtherChanges) -> Result<Vec<FileReport>> {
    Ok(rewrite_variants(request, &[Variant { output: request.output, change, others }])?.remove(0))
}

/// Gives the reports of each variant. A failure that they share is reported once, by the first that has the file.
pub fn rewrite_variants<C: Change>(request: &RewriteRequest, variants: &[Variant<C>]) -> Result<Vec<Vec<FileReport>>> {
    let tree = request.tree;
    let needs_all = variants.iter().any(|variant| variant.output.is_some() || !variant.others.removals.is_empty());
    ensure!(!(tree.has_gaps && needs_all), "nothing was changed, as a part of the tree cannot be read");
    let all = variants.iter().map(|variant| {
        let copy = variant.output.map(|output| OutputTree::plan(tree, output)).transpose()?;
        Ok(VariantRun { request, variant, copy: copy.filter(|_| !request.dry_run) })
    });
    let runs = TreeRewrite { request, all: all.collect::<Result<_>>()?, signed: signed_digests(tree)? };
    runs.all.iter().flat_map(|run| &run.copy).try_for_each(OutputTree::make_directories)?;

    let mut handled = runs.handle_files_on_disk()?;
    // Wheels take turns, since the members of one are enough to occupy every thread and the budget for memory.
    handled.extend(
        tree.wheels
            .iter()
            .map(|wheel| runs.handle(&wheel.file, |_, variants| rewrite_wheel(request, wheel, variants, &runs.signed))),
    );
    let mut reports = Vec::from_iter(variants.iter().map(|_| Vec::new()));
    handled.into_iter().flatten().for_each(|(variant, report): VariantReport| reports[variant].push(report));
    // A want of memory fails a copy as a whole. It is then never finished, and so what was new in it is removed.
    for (_, reports) in runs.all.iter().zip(&mut reports).filter(|(run, _)| run.copy.is_some()) {
        let is_starved = |report: &mut FileReport| report.result.as_ref().is_err_and(memory::is_exhausted);
        reports.extract_if(.., is_starved).try_for_each(|report| report.result.map(drop))?;
    }
    runs.all.iter().zip(&mut reports).try_for_each(|(run, reports)| run.finish(reports))?;
    Ok(reports)
}

/// The index of a variant, and one of its reports.
type VariantReport = (usize, FileReport);

struct TreeRewrite<'a, C> {
    request: &'a RewriteRequest<'a>,
    all: Vec<VariantRun<'a, C>>,
    signed: SignedDigests,
}

struct VariantRun<'a, C> {
    request: &'a RewriteRequest<'a>,
    variant: &'a Variant<'a, C>,
    /// It is `None` in place and in a dry run.
    copy: Option<OutputTree<'a>>,
}

/// A file that one variant does not remove.
struct StayingFile {
    run: usize,
    /// It is known by the names that this variant deals with.
    file: TreeFile,
    copy: Option<PathBuf>,
}

impl<C: Change> TreeRewrite<'_, C> {
    fn handle_files_on_disk(&self) -> Result<Vec<Vec<VariantReport>>> {
        let RewriteRequest { tree, progress, downloads, .. } = *self.request;
        let handle = |file: &TreeFile, tarball: Option<&Tarball>, progress: Progress| {
            self.handle(file, |file, variants| {
                let publishers = Vec::from_iter(
                    variants
                        .iter()
                        .map(|&(_, publisher)| UnlessSigned(TarringPublisher { publisher, tarball }, &self.signed)),
                );
                let targets = variants
                    .iter()
                    .zip(&publishers)
                    .map(|((variant, _), publisher)| WantedResult::new(variant, file, publisher));
                rewrite_each(file, &Vec::from_iter(targets), progress)
            })
        };
        let Some(downloads) = downloads else {
            return Ok(map_files(tree.files_on_disk(), progress, |_, file, progress| handle(file, None, progress)));
        };
        let neighbours = batches(tree.files_on_disk(), TreeFile::size, download::BLOCK as u64);
        let size = |files: &&[TreeFile]| files.iter().map(TreeFile::size).sum();
        let handled = map_largest_first(&neighbours, size, |files| {
            let tarball = Tarball::default();
            let handle = |file| with_full_progress(file, progress, |progress| handle(file, Some(&tarball), progress));
            let handled = Vec::from_iter(files.iter().flat_map(handle));
            downloads.add(tarball).map(|()| handled)
        });
        handled.into_iter().collect()
    }

    /// Calls `rewrite` on the file for the variants in which it stays, and removes the names that go.
    fn handle(
        &self,
        file: &TreeFile,
        rewrite: impl FnOnce(&TreeFile, &[(&Variant<C>, OnDisk)]) -> Result<Vec<FileResult>>,
    ) -> Vec<VariantReport> {
        let report =
            |file: &TreeFile, result| FileReport { path: file.path().to_owned(), is_named: file.is_named(), result };
        let (mut staying, mut reports) = (Vec::new(), Vec::new());
        for (index, run) in self.all.iter().enumerate() {
            let Some(file) = run.what_stays(file) else { continue };
            match run.copy.as_ref().map(|copy| copy.prepare_path(&file.names[0])).transpose() {
                Ok(copy) => staying.push(StayingFile { run: index, file, copy }),
                Err(error) => reports.push((index, report(&file, Err(error)))),
            }
        }
        if let Some(first) = staying.first() {
            let variants = staying.iter().map(|one| (self.all[one.run].variant, self.all[one.run].publisher(one)));
            match rewrite(&first.file, &Vec::from_iter(variants)) {
                Ok(all) => reports.extend(staying.iter().zip(all).map(|(one, result)| {
                    let is_written = matches!(result.outcome, Outcome::Rewritten { .. });
                    (one.run, report(&one.file, self.finish_copy(one, is_written).map(|()| result)))
                })),
                Err(error) => {
                    // A tree's copy is complete only with its damaged files.
                    let mut copied = staying.iter().filter(|_| !file.is_named() && !names_a_file(&error));
                    let failure = copied.try_for_each(|one| self.finish_copy(one, false)).err();
                    reports.push((first.run, report(&first.file, Err(failure.unwrap_or(error)))));
                }
            }
        }
        for (index, run) in self.all.iter().enumerate() {
            let going = Vec::from_iter(file.names.iter().filter(|name| run.removes(name)));
            let mut freed = if going.len() == file.names.len() { file.size() } else { 0 };
            let removed = going.iter().filter_map(|name| run.remove(name, std::mem::take(&mut freed)));
            reports.extend(removed.map(|report| (index, report)));
        }
        reports
    }

    fn finish_copy(&self, staying: &StayingFile, is_written: bool) -> Result<()> {
        let copy = self.all[staying.run].copy.as_ref().zip(staying.copy.as_ref());
        copy.map_or(Ok(()), |(copy, path)| copy.finish_file(&staying.file, path, is_written))
    }
}

impl<C> VariantRun<'_, C> {
    fn removes(&self, name: &TreeName) -> bool {
        self.variant.others.removals.contains(&name.path)
    }

    fn what_stays(&self, file: &TreeFile) -> Option<TreeFile> {
        let names = Vec::from_iter(file.names.iter().filter(|name| !self.removes(name)).cloned());
        // While a name that goes is still there, it is one of the hard links that a rewrite must find.
        (!names.is_empty()).then(|| if self.copy.is_some() { file.with_names(names) } else { file.clone() })
    }

    fn publisher<'s>(&self, staying: &'s StayingFile) -> OnDisk<'s> {
        let destination = match &staying.copy {
            Some(path) => Destination::Copy(path),
            None if self.request.dry_run => Destination::DryRun { in_place: self.variant.output.is_none() },
            None => Destination::InPlace { sync: true },
        };
        OnDisk { destination, latest_time: self.request.latest_time }
    }

    /// Removes the links and directories that go, and completes the copy.
    fn finish(&self, reports: &mut Vec<FileReport>) -> Result<()> {
        // Removal goes backwards, so that a directory is removed after all that was in it.
        let going = self.request.tree.others.iter().rev().filter(|(name, _)| self.removes(name));
        reports.extend(going.filter_map(|(name, _)| self.remove(name, 0)));
        self.copy.iter().try_for_each(|copy| copy.finish(|path| self.variant.others.removals.contains(path)))
    }

    /// Gives `None` for a directory that turns out to hold something else, as one in an earlier copy may.
    fn remove(&self, name: &TreeName, size: u64) -> Option<FileReport> {
        // An earlier run may have left the file in the copy.
        let path = self.copy.as_ref().map_or(name.path.clone(), |copy| copy.path_of(name));
        let removed = match path.symlink_metadata() {
            Ok(found) if !self.request.dry_run && found.is_dir() => fs::remove_dir(&path),
            Ok(_) if !self.request.dry_run => fs::remove_file(&path),
            // Two of the command's paths can lead to one name.
            _ => Ok(()),
        };
        if removed.as_ref().is_err_and(|error| error.kind() == ErrorKind::DirectoryNotEmpty) {
            return None;
        }
        let result = removed.at(&path).map(|()| Outcome::Removed { size }.into());
        Some(FileReport { path, is_named: false, result })
    }
}
