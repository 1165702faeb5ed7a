//! One change to every file below some paths.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::compress::Compression;
use super::rewrite::{Change, Destination, Outcome, rewrite};
use super::tensile::{self, Removals};
use super::{Progress, prune};
use crate::io::{AtPath, names_a_file};
use crate::tree::{Name, OutputTree, Tree, TreeFile};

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
    pub outcome: Result<Outcome>,
}

/// A failure with one file does not stop the others. The outer error is a refusal of the whole request, or a failure
/// to copy the directories and links around the files.
pub fn rewrite_all(sources: &Tree, request: &Request, progress: Progress) -> Result<Vec<Report>> {
    let removals = match request.change {
        Change::Prune(keep) => prune::survey(sources, keep)?,
        _ => Removals::new(),
    };
    let mirror =
        request.output.map(|output| OutputTree::plan(sources, output)).transpose()?.filter(|_| !request.dry_run);
    mirror.iter().try_for_each(OutputTree::make_directories)?;
    let remove = |name: &Name, size| {
        // An earlier run may have left the file in the copy.
        let path = mirror.as_ref().map_or(name.path.clone(), |mirror| mirror.place(name));
        // Two of the command's paths can lead to one name.
        let is_due = !request.dry_run && path.symlink_metadata().is_ok();
        let removed = if is_due { fs::remove_file(&path).at(&path) } else { Ok(()) };
        Report { path, is_named: false, outcome: removed.map(|()| Outcome::Removed { size }) }
    };

    let wrapping = match request.change {
        Change::Compress(asked) => Some((Compression { wrap: true, ..asked.clone() }, tensile::directories(sources))),
        _ => None,
    };
    let wrapping = wrapping
        .as_ref()
        .map(|(compression, directories)| (Request { change: Change::Compress(compression), ..*request }, directories));
    let is_conversion = is_conversion(sources, request.output);

    let reports = sources.map(progress, |source, progress| {
        let request = match &wrapping {
            Some((wrapping, directories)) if is_conversion || tensile::lies_in(source, directories) => wrapping,
            _ => request,
        };
        let (going, staying): (Vec<_>, Vec<_>) =
            source.names.iter().cloned().partition(|name| removals.contains(&name.path));
        let mut freed = if staying.is_empty() { source.metadata.len() } else { 0 };
        // While a name that goes is still there, it is one of the hard links that a rewrite must find.
        let rest = match (staying.is_empty(), &mirror) {
            (true, _) => None,
            (false, Some(_)) => Some(&source.with_names(staying)),
            (false, None) => Some(source),
        };
        let rewritten = rest.map(|rest| Report {
            path: rest.path().to_owned(),
            is_named: rest.is_named(),
            outcome: rewrite_one(rest, request, mirror.as_ref(), progress).map(|outcome| match outcome {
                Outcome::NoDeviceCode if let Some(reason) = super::blind_spot(rest) => {
                    Outcome::Skipped(reason.to_owned())
                }
                outcome => outcome,
            }),
        });
        let removed = going.iter().map(|name| remove(name, std::mem::take(&mut freed)));
        rewritten.into_iter().chain(removed).collect::<Vec<_>>()
    });
    let mut reports: Vec<_> = reports.into_iter().flatten().collect();
    let links = sources.others.iter().filter(|(name, _)| removals.contains(&name.path));
    reports.extend(links.map(|(name, _)| remove(name, 0)));
    mirror.iter().try_for_each(|mirror| mirror.finish(|path| removals.contains(path)))?;
    Ok(reports)
}

/// Whether the user named one file and the file to make of it. The original then stays for whatever reads it as ELF.
fn is_conversion(sources: &Tree, output: Option<&Path>) -> bool {
    let names_a_directory = |path: &Path| path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    matches!(&sources.roots[..], [only] if !only.is_dir()) && output.is_some_and(|output| !names_a_directory(output))
}

fn rewrite_one(
    source: &TreeFile,
    request: &Request,
    mirror: Option<&OutputTree>,
    progress: Progress,
) -> Result<Outcome> {
    let Some(mirror) = mirror else {
        let in_place = request.output.is_none();
        let destination =
            if request.dry_run { Destination::DryRun { in_place } } else { Destination::InPlace { sync: true } };
        return rewrite(source, &request.change, destination, progress);
    };
    let place = mirror.clear_place(&source.names[0])?;
    let outcome = rewrite(source, &request.change, Destination::Copy(&place), progress);
    match &outcome {
        Ok(outcome) => mirror.finish_file(source, &place, matches!(outcome, Outcome::Rewritten { .. }))?,
        // A tree's copy is complete only with its damaged files.
        Err(error) if !source.is_named() && !names_a_file(error) => mirror.finish_file(source, &place, false)?,
        Err(_) => {}
    }
    outcome
}
