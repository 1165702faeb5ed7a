//! One change to every file below some paths.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::change::Change;
use super::file::{Destination, Done, Outcome, replace_content, rewrite};
use crate::base::memory;
use crate::io::{AtPath, names_a_file};
use crate::jobs::examine::blind_spot;
use crate::tree::{Name, OutputTree, Progress, Tree, TreeFile};

pub struct Request<'a> {
    pub tree: &'a Tree,
    /// `None` rewrites in place.
    pub output: Option<&'a Path>,
    pub dry_run: bool,
    /// No new file gets a later time than this, in seconds since 1970.
    pub latest_time: Option<i64>,
    pub progress: Progress<'a>,
}

/// What a command does to a tree besides rewriting device code.
#[derive(Default)]
pub struct OtherChanges {
    /// Files, links and the directories that they leave empty.
    pub removals: HashSet<PathBuf>,
    /// The new text of files that hold no device code, such as a list that names a file that goes.
    pub new_texts: HashMap<PathBuf, Vec<u8>>,
}

pub struct Report {
    pub path: PathBuf,
    /// Whether the user asked for this very file.
    pub is_named: bool,
    pub done: Result<Done>,
}

/// A failure with one file does not stop the others. The outer error is a refusal of the whole request, or a failure
/// to copy the directories and links around the files.
pub fn rewrite_all(request: &Request, change: &impl Change, others: &OtherChanges) -> Result<Vec<Report>> {
    let tree = request.tree;
    let copy = request.output.map(|output| OutputTree::plan(tree, output)).transpose()?.filter(|_| !request.dry_run);
    copy.iter().try_for_each(OutputTree::make_directories)?;
    let run = Run { request, others, copy: copy.as_ref() };
    let reports = tree.map(request.progress, |file, progress| run.handle(file, change, progress));
    let mut files: Vec<_> = reports.into_iter().flatten().collect();
    // A copy that lacks files for want of memory is not finished, which takes back what was new in it.
    let is_starved = |report: &mut Report| copy.is_some() && report.done.as_ref().is_err_and(memory::is_exhausted);
    files.extract_if(.., is_starved).try_for_each(|report| report.done.map(drop))?;
    // From the last, so that a directory comes after all that was in it.
    let going = tree.others.iter().rev().filter(|(name, _)| others.removals.contains(&name.path));
    files.extend(going.filter_map(|(name, _)| run.remove(name, 0)));
    copy.iter().try_for_each(|copy| copy.finish(|path| others.removals.contains(path)))?;
    Ok(files)
}

struct Run<'a> {
    request: &'a Request<'a>,
    others: &'a OtherChanges,
    /// `None` in place and in a dry run.
    copy: Option<&'a OutputTree<'a>>,
}

impl Run<'_> {
    /// Rewrites a file under the names that stay, and removes the others.
    fn handle(&self, file: &TreeFile, change: &impl Change, progress: Progress) -> Vec<Report> {
        let (going, staying): (Vec<_>, Vec<_>) =
            file.names.iter().cloned().partition(|name| self.others.removals.contains(&name.path));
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

    fn rewrite(&self, file: &TreeFile, change: &impl Change, progress: Progress) -> Result<Done> {
        let write = |destination: Destination| match &file.names[..] {
            // Under another name, the same text may be another library's manifest.
            [only] if let Some(text) = self.others.new_texts.get(&only.path) => {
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
