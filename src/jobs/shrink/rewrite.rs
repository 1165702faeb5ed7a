//! Rewriting one file: decide for each piece, write the new file, read it back, and only then put it in place.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::compress::{Compression, needs_repair};
use super::prune::{self, Contents};
use super::step::{NewForm, Step, checked_digest};
use super::{Progress, TreeFile};
use crate::formats::gpu::Gpu;
use crate::formats::host::{self, DeviceCode, Piece};
use crate::io::threads::map_largest_first;
use crate::io::{Input, Joined, Source as _, release};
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

pub fn rewrite(source: &TreeFile, change: &Change, destination: Destination, progress: Progress) -> Result<Outcome> {
    let outcome = super::with_code(source, |input, code| {
        ensure!(source.metadata.is_file(), "not a regular file");
        let names = match destination {
            Destination::Copy(_) | Destination::DryRun { in_place: false } => Some(Vec::new()),
            _ => tree::all_names(source)?,
        };
        let obstacle = names.is_none().then_some("it has hard links elsewhere; name them too, or write a copy with -o");
        let steps = decide(input, code, change, obstacle, progress)?;
        let NewFile { bytes, digests, left } = match assemble(code, steps) {
            Ok(new_file) => new_file,
            Err(outcome) => return Ok(outcome),
        };
        if let Change::Compress(compression) = change
            && bytes.size() >= input.size()
        {
            let loaders = compression.runtimes.of_file(input)?;
            let mut replaced = code.pieces.iter().zip(&digests).filter(|(_, digest)| digest.is_some());
            if !replaced.any(|(piece, _)| needs_repair(piece, &loaders)) {
                return Ok(Outcome::Skipped("it would not get smaller".to_owned()));
            }
        }
        let outcome = Outcome::Rewritten { before: input.len() as u64, after: bytes.size(), left };
        let (path, sync) = match destination {
            Destination::InPlace { sync } => (source.path(), sync),
            Destination::Copy(path) => (path, false),
            Destination::DryRun { .. } => return Ok(outcome),
        };
        let draft = Draft::write(path, bytes, input)?;
        if let (Destination::InPlace { .. }, Some(reason)) = (destination, draft.obstacle()) {
            return Ok(Outcome::Skipped(reason));
        }
        draft.read_back(sync, |new_file| {
            compare(code, new_file, &digests).context("left as it was, because the new file did not read back the same")
        })?;
        draft.publish(input, &names.unwrap_or_default())?;
        Ok(outcome)
    });
    Ok(outcome?.unwrap_or(Outcome::NoDeviceCode))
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
            each(&screen, &|piece| Ok(Step::Replace(NewForm::Inflated, checked_digest(piece)?)))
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
