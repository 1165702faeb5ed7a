//! Rewriting one file: decide for each piece of code, write the new file, read it back, and only then put it in place.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::change::{Change, Decision};
use crate::base::threads::map_largest_first;
use crate::base::{Joined, Source, release};
use crate::formats::container::{self, DeviceCode, Found};
use crate::io::{AtPath, Input};
use crate::jobs::examine::with_code;
use crate::tree::{self, Draft, Progress, TreeFile};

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

pub fn rewrite(file: &TreeFile, change: &impl Change, destination: Destination, progress: Progress) -> Result<Done> {
    let done = with_code(file, |input, found| {
        ensure!(file.metadata.is_file(), "not a regular file");
        let names = destination.names_to_replace(file)?;
        let facts = change.study(file, found)?;
        let decisions = decide(found, change, &facts, names.is_none().then_some(LINKED_ELSEWHERE), progress)?;
        let NewFile { bytes, digests, left } = match assemble(found, decisions) {
            Ok(new_file) => new_file,
            Err(outcome) => return Ok(outcome.into()),
        };
        let code = || found.code.iter().zip(digests.iter().map(Option::is_some));
        if bytes.size() >= input.size() && !code().any(|(code, is_new)| is_new && change.is_worth_growth(&facts, code))
        {
            return Ok(Outcome::Skipped("it would not get smaller".to_owned()).into());
        }
        let inflated_at_start = code().map(|(code, is_new)| change.inflated_at_start(&facts, code, is_new)).sum();
        let outcome = Outcome::Rewritten { before: input.size(), after: bytes.size(), left };
        let obstacle = destination.write(file, input, bytes, &names.unwrap_or_default(), |new_file| {
            let compared = container::find(new_file).and_then(|new| new.ensure_made_from(found, &digests));
            compared.context("left as it was, because the new file did not read back the same")
        })?;
        Ok(obstacle.map_or(Done { outcome, inflated_at_start }, |reason| Outcome::Skipped(reason).into()))
    });
    Ok(done?.unwrap_or(Outcome::NoDeviceCode.into()))
}

/// Gives a file that holds no device code this content, in the same careful way.
pub fn replace_content(file: &TreeFile, content: &[u8], destination: Destination) -> Result<Outcome> {
    let Some(names) = destination.names_to_replace(file)? else {
        return Ok(Outcome::Skipped(LINKED_ELSEWHERE.to_owned()));
    };
    let (input, bytes) = (Input::open(file.path())?, Joined::of(content));
    let outcome = Outcome::Rewritten { before: input.size(), after: bytes.size(), left: None };
    let obstacle = destination.write(file, &input, bytes, &names, |_| Ok(())).at(file.path())?;
    Ok(obstacle.map_or(outcome, Outcome::Skipped))
}

impl Destination<'_> {
    /// `None` if some of the file's hard links cannot be found.
    fn names_to_replace(self, file: &TreeFile) -> Result<Option<Vec<PathBuf>>> {
        match self {
            Self::Copy(_) | Self::DryRun { in_place: false } => Ok(Some(Vec::new())),
            _ => tree::all_names(file),
        }
    }

    /// Gives the reason if the file had to stay as it was.
    fn write(
        self,
        file: &TreeFile,
        input: &Input,
        bytes: Joined,
        names: &[PathBuf],
        check: impl FnOnce(&Input) -> Result<()>,
    ) -> Result<Option<String>> {
        let (path, sync) = match self {
            Self::InPlace { sync } => (file.path(), sync),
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
fn decide<'c, C: Change>(
    found: &'c Found,
    change: &C,
    facts: &C::Facts,
    obstacle: Option<&str>,
    progress: Progress,
) -> Result<Vec<Decision<'c>>> {
    let decide = |&(index, code): &(usize, &'c DeviceCode)| {
        let elsewhere = code.reference.as_ref().and(code.pinned.clone()).map(Decision::Decline);
        let screened =
            elsewhere.or_else(|| change.screen(facts, code)).or_else(|| Some(Decision::Decline(obstacle?.to_owned())));
        let decision = screened.map_or_else(|| change.apply(facts, code), Ok);
        release(code.stored);
        progress(code.stored.size());
        decision.with_context(|| format!("bundle {index}"))
    };
    let numbered = Vec::from_iter(found.code.iter().enumerate());
    map_largest_first(&numbered, |(_, code)| code.raw_size, decide).into_iter().collect()
}

struct NewFile<'a> {
    bytes: Joined<'a>,
    /// For each piece of code, `None` if it stays as it is.
    digests: Vec<Option<u128>>,
    left: Option<String>,
}

fn assemble<'a>(found: &'a Found, decisions: Vec<Decision<'a>>) -> Result<NewFile<'a>, Outcome> {
    let mut left = None;
    let replacements = Vec::from_iter(decisions.into_iter().map(|decision| match decision {
        Decision::Replace(replacement) => Some(replacement),
        Decision::Keep => None,
        Decision::Decline(reason) => {
            left.get_or_insert(reason);
            None
        }
    }));
    if replacements.iter().all(Option::is_none) {
        return Err(left.map_or(Outcome::Unchanged, Outcome::Skipped));
    }
    let digests = replacements.iter().map(|new| new.as_ref().map(|new| new.digest)).collect();
    let bytes = found.replace(replacements).map_err(|reason| Outcome::Skipped(format!("{reason:#}")))?;
    Ok(NewFile { bytes, digests, left })
}
