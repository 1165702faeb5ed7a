//! Rewriting one file: decide for each piece, write the new file, read it back, and only then put it in place.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::compress::{Compression, needs_repair};
use super::keep::Contents;
use super::prune;
use super::step::{Step, checked_digest};
use super::{Progress, TreeFile};
use crate::formats::gpu::Gpu;
use crate::formats::host::{self, DeviceCode, Kind, Piece};
use crate::io::threads::map_largest_first;
use crate::io::{AtPath, Input, Joined, Source as _, release};
use crate::tree::{self, Draft};

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Compress(&'a Compression),
    Decompress,
    /// With the GPUs to keep.
    Prune(&'a [Gpu]),
}

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// `sync` waits for the disk, for a file that could not simply be built again.
    InPlace {
        sync: bool,
    },
    Copy(&'a Path),
    /// Nothing is written, and the outcome is what it would be in place or to a copy.
    DryRun {
        in_place: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    NoDeviceCode,
    /// It already is as the change would make it.
    Unchanged,
    Skipped(String),
    /// `left` says why some of its device code was not changed.
    Rewritten {
        before: u64,
        after: u64,
        left: Option<String>,
    },
    Removed {
        size: u64,
    },
}

pub struct Done {
    pub outcome: Outcome,
    /// The bytes that ROCm 6 will inflate whenever a program with the new file starts, if ROCm 6 may load it.
    pub inflated_at_start: u64,
}

impl From<Outcome> for Done {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, inflated_at_start: 0 }
    }
}

const LINKED_ELSEWHERE: &str = "it has hard links elsewhere; name them too, or write a copy with -o";

pub fn rewrite(source: &TreeFile, change: &Change, destination: Destination, progress: Progress) -> Result<Done> {
    let done = super::with_code(source, |input, code| {
        ensure!(source.metadata.is_file(), "not a regular file");
        let names = destination.names_to_replace(source)?;
        let steps = decide(input, code, change, names.is_none().then_some(LINKED_ELSEWHERE), progress)?;
        let NewFile { bytes, digests, left } = match assemble(code, steps) {
            Ok(new_file) => new_file,
            Err(outcome) => return Ok(outcome.into()),
        };
        let mut inflated_at_start = 0;
        if let Change::Compress(compression) = change {
            let loaders = compression.runtimes.of_file(input)?;
            let pieces = || code.pieces.iter().zip(digests.iter().map(Option::is_some));
            if bytes.size() >= input.size() && !pieces().any(|(piece, is_new)| is_new && needs_repair(piece, &loaders))
            {
                return Ok(Outcome::Skipped("it would not get smaller".to_owned()).into());
            }
            // A bundle file is inflated only when a program asks for it.
            if loaders.hip.may_inflate_at_start() && !code.is_loose() {
                let compressed = pieces().filter(|&(piece, is_new)| is_new || piece.is_compressed());
                let bundles = compressed.filter(|(piece, _)| matches!(piece.kind, Kind::Bundle(_)));
                inflated_at_start = bundles.map(|(piece, _)| piece.raw_size).sum();
            }
        }
        let outcome = Outcome::Rewritten { before: input.len() as u64, after: bytes.size(), left };
        let obstacle = destination.write(source, input, bytes, &names.unwrap_or_default(), |new_file| {
            compare(code, new_file, &digests).context("left as it was, because the new file did not read back the same")
        })?;
        Ok(obstacle.map_or(Done { outcome, inflated_at_start }, |reason| Outcome::Skipped(reason).into()))
    });
    Ok(done?.unwrap_or(Outcome::NoDeviceCode.into()))
}

/// Gives a file that holds no device code this content, in the same careful way.
pub fn replace_content(source: &TreeFile, content: &[u8], destination: Destination) -> Result<Outcome> {
    let Some(names) = destination.names_to_replace(source)? else {
        return Ok(Outcome::Skipped(LINKED_ELSEWHERE.to_owned()));
    };
    let (input, mut bytes) = (Input::open(source.path())?, Joined::default());
    bytes.push(content);
    let outcome = Outcome::Rewritten { before: input.size(), after: bytes.size(), left: None };
    let obstacle = destination.write(source, &input, bytes, &names, |_| Ok(())).at(source.path())?;
    Ok(obstacle.map_or(outcome, Outcome::Skipped))
}

impl Destination<'_> {
    /// `None` if some of the file's hard links cannot be found.
    fn names_to_replace(self, source: &TreeFile) -> Result<Option<Vec<PathBuf>>> {
        match self {
            Self::Copy(_) | Self::DryRun { in_place: false } => Ok(Some(Vec::new())),
            _ => tree::all_names(source),
        }
    }

    /// Gives the reason if the file had to stay as it was.
    fn write(
        self,
        source: &TreeFile,
        input: &Input,
        bytes: Joined,
        names: &[PathBuf],
        check: impl FnOnce(&Input) -> Result<()>,
    ) -> Result<Option<String>> {
        let (path, sync) = match self {
            Self::InPlace { sync } => (source.path(), sync),
            Self::Copy(path) => (path, false),
            Self::DryRun { .. } => return Ok(None),
        };
        let draft = Draft::write(path, bytes, input)?;
        if let (Self::InPlace { .. }, Some(reason)) = (self, draft.obstacle()) {
            return Ok(Some(reason));
        }
        draft.read_back(sync, check)?;
        draft.publish(input, names).map(|()| None)
    }
}

/// `obstacle` is a reason to decline whatever would otherwise change.
fn decide(
    file: &[u8],
    code: &DeviceCode,
    change: &Change,
    obstacle: Option<&str>,
    progress: Progress,
) -> Result<Vec<Step>> {
    type Screen<'f> = &'f (dyn Fn(&Piece) -> Option<Step> + Sync);
    let each = |screen: Screen, apply: &(dyn Fn(&Piece) -> Result<Step> + Sync)| {
        let screen = |piece: &Piece| screen(piece).or_else(|| obstacle.map(|reason| Step::Decline(reason.to_owned())));
        let numbered: Vec<_> = code.pieces.iter().enumerate().collect();
        let steps = map_largest_first(
            &numbered,
            |(_, piece)| piece.raw_size,
            |&(index, piece)| {
                let step = screen(piece).map_or_else(|| apply(piece), Ok).with_context(|| format!("bundle {index}"));
                release(piece.stored);
                progress(piece.stored.len() as u64);
                step
            },
        );
        steps.into_iter().collect()
    };
    match *change {
        Change::Compress(compression) => {
            let loaders = compression.runtimes.of_file(file)?;
            each(&|piece| compression.screen(piece, &loaders), &|piece| compression.apply(piece, &loaders))
        }
        Change::Prune(keep) if Contents::of(code, keep).keeps_nothing => {
            Ok(vec![Step::Decline("all of its code is for other GPUs".to_owned())])
        }
        Change::Prune(keep) => each(&|piece| prune::screen(piece, keep), &|piece| prune::apply(piece, keep)),
        Change::Decompress => {
            let too_late =
                code.is_linked().then(|| "a linked file has no room for its plain code; use extract".to_owned());
            let screen = |piece: &Piece| match piece.is_compressed() {
                true => too_late.clone().or_else(|| piece.pinned.clone()).map(Step::Decline),
                false => Some(Step::Keep),
            };
            each(&screen, &Step::inflated)
        }
    }
}

struct NewFile<'a> {
    bytes: Joined<'a>,
    /// For each piece, `None` if it stays as it is.
    digests: Vec<Option<u128>>,
    left: Option<String>,
}

fn assemble<'a>(code: &'a DeviceCode<'a>, steps: Vec<Step>) -> Result<NewFile<'a>, Outcome> {
    let (mut replacements, mut digests, mut left) = (Vec::new(), Vec::new(), None);
    for (step, piece) in steps.into_iter().zip(&code.pieces) {
        let (replacement, digest) = match step {
            Step::Replace(form, digest) => Some((form.of(piece), digest)),
            Step::Keep => None,
            Step::Decline(reason) => {
                left.get_or_insert(reason);
                None
            }
        }
        .unzip();
        replacements.push(replacement);
        digests.push(digest);
    }
    if replacements.iter().all(Option::is_none) {
        return Err(left.map_or(Outcome::Unchanged, Outcome::Skipped));
    }
    let bytes = code.rewrite(replacements).map_err(|reason| Outcome::Skipped(format!("{reason:#}")))?;
    Ok(NewFile { bytes, digests, left })
}

fn compare(old: &DeviceCode, new_file: &Input, digests: &[Option<u128>]) -> Result<()> {
    let new = host::find(new_file)?;
    new.ensure_same_surroundings(old)?;
    let pairs: Vec<_> = old.pieces.iter().zip(&new.pieces).zip(digests).collect();
    let results = map_largest_first(
        &pairs,
        |((_, new), _)| new.raw_size,
        |&((old, new), expected)| {
            let is_same = match expected {
                Some(expected) => checked_digest(new)? == *expected,
                None => old.is_compressed() == new.is_compressed() && host::same_bytes(old.stored, new.stored),
            };
            ensure!(is_same, "its device code differs");
            Ok(())
        },
    );
    results.into_iter().collect()
}
