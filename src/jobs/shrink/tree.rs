//! One change to every file below some paths.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::compress::Compression;
use super::examine::blind_spot;
use super::prune::{self, Survey};
use super::rewrite::{Change, Destination, Done, Outcome, replace_content, rewrite};
use super::tensile::{self, Plan};
use crate::formats::gpu::Gpu;
use crate::io::{AtPath, memory, names_a_file};
use crate::tree::{Name, OutputTree, Progress, Tree, TreeFile};

pub struct Request<'a> {
    pub change: Change<'a>,
    /// `None` rewrites in place.
    pub output: Option<&'a Path>,
    pub dry_run: bool,
}

pub struct Report {
    pub path: PathBuf,
    /// Whether the user asked for this very file.
    pub is_named: bool,
    pub done: Result<Done>,
}

pub struct Reports {
    pub files: Vec<Report>,
    /// The GPUs to keep that nothing in the files runs on.
    pub unserved: Vec<Gpu>,
}

/// A failure with one file does not stop the others. The outer error is a refusal of the whole request, or a failure
/// to copy the directories and links around the files.
pub fn rewrite_all(tree: &Tree, request: &Request, progress: Progress) -> Result<Reports> {
    let Survey { plan, unserved } = match request.change {
        Change::Prune(keep) => prune::survey(tree, keep)?,
        _ => Survey::default(),
    };
    let copy = request.output.map(|output| OutputTree::plan(tree, output)).transpose()?.filter(|_| !request.dry_run);
    copy.iter().try_for_each(OutputTree::make_directories)?;
    let run = Run { request, plan: &plan, copy: copy.as_ref() };

    let wrapping = match request.change {
        Change::Compress(asked) => Some((Compression { wrap: true, ..asked.clone() }, tensile::directories(tree))),
        _ => None,
    };
    let is_conversion = is_conversion(tree, request.output);
    let reports = tree.map(progress, |file, progress| {
        let change = match &wrapping {
            Some((wrapping, directories)) if is_conversion || tensile::lies_in(file, directories) => {
                Change::Compress(wrapping)
            }
            _ => request.change,
        };
        run.handle(file, &change, progress)
    });
    let mut files: Vec<_> = reports.into_iter().flatten().collect();
    // A copy that lacks files for want of memory is not finished, which takes back what was new in it.
    let is_starved = |report: &mut Report| copy.is_some() && report.done.as_ref().is_err_and(memory::is_exhausted);
    files.extract_if(.., is_starved).try_for_each(|report| report.done.map(drop))?;
    // From the last, so that a directory comes after all that was in it.
    let others = tree.others.iter().rev().filter(|(name, _)| plan.removals.contains(&name.path));
    files.extend(others.filter_map(|(name, _)| run.remove(name, 0)));
    copy.iter().try_for_each(|copy| copy.finish(|path| plan.removals.contains(path)))?;
    Ok(Reports { files, unserved })
}

/// Whether the user named one file and the file to make of it. The original then stays for whatever reads it as ELF.
fn is_conversion(sources: &Tree, output: Option<&Path>) -> bool {
    let names_a_directory = |path: &Path| path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    matches!(&sources.roots[..], [only] if !only.is_dir()) && output.is_some_and(|output| !names_a_directory(output))
}

struct Run<'a> {
    request: &'a Request<'a>,
    plan: &'a Plan,
    /// `None` in place and in a dry run.
    copy: Option<&'a OutputTree<'a>>,
}

impl Run<'_> {
    /// Rewrites a file under the names that stay, and removes the others.
    fn handle(&self, file: &TreeFile, change: &Change, progress: Progress) -> Vec<Report> {
        let (going, staying): (Vec<_>, Vec<_>) =
            file.names.iter().cloned().partition(|name| self.plan.removals.contains(&name.path));
        let mut freed = if staying.is_empty() { file.metadata.len() } else { 0 };
        // While a name that goes is still there, it is one of the hard links that a rewrite must find.
        let rest = match (staying.is_empty(), self.copy) {
            (true, _) => None,
            (false, Some(_)) => Some(&file.with_names(staying)),
            (false, None) => Some(file),
        };
        let rewritten = rest.map(|rest| Report {
            path: rest.path().to_owned(),
            is_named: rest.is_named(),
            done: self.rewrite(rest, change, progress).map(|done| match done.outcome {
                Outcome::NoDeviceCode if let Some(reason) = blind_spot(rest) => {
                    Outcome::Skipped(reason.to_owned()).into()
                }
                _ => done,
            }),
        });
        let removed = going.iter().filter_map(|name| self.remove(name, std::mem::take(&mut freed)));
        rewritten.into_iter().chain(removed).collect()
    }

    fn rewrite(&self, file: &TreeFile, change: &Change, progress: Progress) -> Result<Done> {
        let write = |destination: Destination| match &file.names[..] {
            // Under another name, the same text may be another library's manifest.
            [only] if let Some(text) = self.plan.manifests.get(&only.path) => {
                replace_content(file, text, destination).map(Done::from)
            }
            _ => rewrite(file, change, destination, progress),
        };
        let Some(copy) = self.copy else {
            let Request { output, dry_run, .. } = *self.request;
            let in_place = output.is_none();
            return write(if dry_run { Destination::DryRun { in_place } } else { Destination::InPlace { sync: true } });
        };
        let place = copy.clear_place(&file.names[0])?;
        let done = write(Destination::Copy(&place));
        match &done {
            Ok(done) => copy.finish_file(file, &place, matches!(done.outcome, Outcome::Rewritten { .. }))?,
            // A tree's copy is complete only with its damaged files.
            Err(error) if !file.is_named() && !names_a_file(error) => copy.finish_file(file, &place, false)?,
            Err(_) => {}
        }
        done
    }

    /// `None` for a directory that turns out to hold something else, as one in an earlier copy may.
    fn remove(&self, name: &Name, size: u64) -> Option<Report> {
        // An earlier run may have left the file in the copy.
        let path = self.copy.map_or(name.path.clone(), |copy| copy.place(name));
        let removed = match path.symlink_metadata() {
            Ok(found) if !self.request.dry_run && found.is_dir() => fs::remove_dir(&path),
            Ok(_) if !self.request.dry_run => fs::remove_file(&path),
            // Two of the command's paths can lead to one name.
            _ => Ok(()),
        };
        if removed.as_ref().is_err_and(|error| error.kind() == ErrorKind::DirectoryNotEmpty) {
            return None;
        }
        let done = removed.at(&path).map(|()| Outcome::Removed { size }.into());
        Some(Report { path, is_named: false, done })
    }
}
