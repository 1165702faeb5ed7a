//! Rewriting one file: decide for each piece of code, write the new file, read it back, and only then put it in place.

use anyhow::{Context, Result, bail, ensure};

use super::change::{Change, Decision};
use super::outcome::{Done, Outcome};
use super::publisher::{Destination, OnDisk, Publisher};
use super::request::Variant;
use crate::base::threads::map_largest_first;
use crate::base::{Joined, Source, release};
use crate::formats::container::{self, DeviceCode, Expected, Found};
use crate::io::{AtPath, Input};
use crate::jobs::examine::{blind_spot, with_code};
use crate::tree::{Progress, TreeFile};

/// One result to make of a file.
pub struct WantedResult<'a, C> {
    change: &'a C,
    /// For a file that holds no device code.
    new_text: Option<&'a [u8]>,
    publisher: &'a dyn Publisher,
}

impl<'a, C> WantedResult<'a, C> {
    pub fn new(variant: &Variant<'a, C>, file: &TreeFile, publisher: &'a dyn Publisher) -> Self {
        // Under another name, the same text may be another library's manifest.
        let new_text = variant.others.new_texts.get(file.path()).filter(|_| file.names.len() == 1);
        Self { change: variant.change, new_text: new_text.map(Vec::as_slice), publisher }
    }
}

pub fn rewrite(file: &TreeFile, change: &impl Change, destination: Destination, progress: Progress) -> Result<Done> {
    let target = WantedResult { change, new_text: None, publisher: &OnDisk { destination, latest_time: None } };
    Ok(rewrite_code(file, &[target], progress)?.map_or(Outcome::NoDeviceCode.into(), |mut all| all.remove(0)))
}

/// Gives a result for each target.
pub fn rewrite_each<C: Change>(file: &TreeFile, targets: &[WantedResult<C>], progress: Progress) -> Result<Vec<Done>> {
    if targets.is_empty() {
        return Ok(Vec::new());
    }
    if let Some(done) = rewrite_code(file, targets, progress)? {
        return Ok(done);
    }
    let blind_spot = blind_spot(file)?;
    let without_code = |target: &WantedResult<C>| match (target.new_text, blind_spot) {
        (Some(text), _) => replace_content(file, text, target.publisher),
        (None, Some(reason)) => Ok(Outcome::Skipped(reason.to_owned())),
        (None, None) => Ok(Outcome::NoDeviceCode),
    };
    targets.iter().map(|target| without_code(target).map(Done::from)).collect()
}

/// Gives a file that holds no device code this content, in the same careful way.
fn replace_content(file: &TreeFile, content: &[u8], publisher: &dyn Publisher) -> Result<Outcome> {
    if let Some(reason) = publisher.obstacle(file)? {
        return Ok(Outcome::Skipped(reason.to_owned()));
    }
    let obstacle = publisher.put(file, &file.open()?, Joined::of(content), &|_| Ok(())).at(file.path())?;
    Ok(obstacle.map_or(Outcome::Rewritten { before: file.size(), after: content.size(), left: None }, Outcome::Skipped))
}

/// A target that has had its look at the file.
struct Study<'a, C: Change> {
    target: &'a WantedResult<'a, C>,
    summary: C::FileSummary,
    /// A reason to decline whatever would otherwise change.
    obstacle: Option<&'static str>,
}

fn rewrite_code<C: Change>(
    file: &TreeFile,
    targets: &[WantedResult<C>],
    progress: Progress,
) -> Result<Option<Vec<Done>>> {
    with_code(file, |input, found| {
        ensure!(file.metadata.is_file(), "not a regular file");
        let studies = targets.iter().map(|target| {
            Ok(Study { target, obstacle: target.publisher.obstacle(file)?, summary: target.change.study(file, found)? })
        });
        let studies = studies.collect::<Result<Vec<_>>>()?;
        let decisions = decide(found, &studies, progress)?;
        let write = |(study, decisions): (&Study<C>, _)| match study.write(file, input, found, decisions)? {
            Done { outcome: Outcome::Skipped(reason), .. } if C::IS_DEMAND => bail!(reason),
            done => Ok(done),
        };
        studies.iter().zip(decisions).map(write).collect()
    })
}

/// Gives each study its decisions, one for each piece of code.
fn decide<'c, C: Change>(found: &'c Found, studies: &[Study<C>], progress: Progress) -> Result<Vec<Vec<Decision<'c>>>> {
    let numbered = Vec::from_iter(found.code.iter().enumerate());
    let decide = |&(index, code): &(usize, &'c DeviceCode)| {
        let decisions = decide_on(code, studies);
        release(code.stored);
        progress(code.stored.size());
        decisions.with_context(|| format!("bundle {index}"))
    };
    let mut by_study = Vec::from_iter(studies.iter().map(|_| Vec::new()));
    for decisions in map_largest_first(&numbered, |(_, code)| code.raw_size, decide) {
        by_study.iter_mut().zip(decisions?).for_each(|(all, decision)| all.push(decision));
    }
    Ok(by_study)
}

fn decide_on<'c, C: Change>(code: &'c DeviceCode, studies: &[Study<C>]) -> Result<Vec<Decision<'c>>> {
    let screened = Vec::from_iter(studies.iter().map(|study| study.screen(code)));
    let is_shared = code.is_compressed() && screened.iter().filter(|decision| decision.is_none()).count() > 1;
    let inflated = is_shared.then(|| code.with_content()).transpose()?;
    let apply = |Study { target, summary, .. }: &Study<C>| match &inflated {
        Some(inflated) => target.change.apply(summary, inflated)?.into_owned(),
        None => target.change.apply(summary, code),
    };
    studies.iter().zip(screened).map(|(study, screened)| screened.map_or_else(|| apply(study), Ok)).collect()
}

impl<C: Change> Study<'_, C> {
    fn screen(&self, code: &DeviceCode) -> Option<Decision<'static>> {
        let elsewhere = code.reference.as_ref().and(code.pinned.clone()).map(Decision::Decline);
        let screened = elsewhere.or_else(|| self.target.change.screen(&self.summary, code));
        screened.or_else(|| Some(Decision::Decline(self.obstacle?.to_owned())))
    }

    fn write<'c>(
        &self,
        file: &TreeFile,
        input: &Input,
        found: &'c Found,
        decisions: Vec<Decision<'c>>,
    ) -> Result<Done> {
        let (WantedResult { change, publisher, .. }, summary) = (self.target, &self.summary);
        let NewFile { bytes, expectations, left } =
            match assemble(found, decisions, found.blind_spot.filter(|_| !C::IS_DEMAND)) {
                Ok(new_file) => new_file,
                Err(outcome) => return Ok(outcome.into()),
            };
        let code = || found.code.iter().zip(expectations.iter().map(Option::is_some));
        if bytes.size() >= input.size() && !code().any(|(code, is_new)| is_new && change.is_worth_growth(summary, code))
        {
            return Ok(Outcome::Skipped("it would not get smaller".to_owned()).into());
        }
        let inflated_at_start = code().map(|(code, is_new)| change.inflated_at_start(summary, code, is_new)).sum();
        let private = code().filter(|&(code, is_new)| is_new && change.takes_private_memory(code));
        let private_memory = private.map(|(code, _)| code.raw_size).sum();
        let outcome = Outcome::Rewritten { before: input.size(), after: bytes.size(), left };
        let obstacle = publisher.put(file, input, bytes, &|new_file| {
            let compared = container::find(new_file).and_then(|new| new.ensure_made_from(found, &expectations));
            compared.context("left as it was, because the new file did not read back the same")
        })?;
        let done = Done { inflated_at_start, private_memory, ..outcome.into() };
        Ok(obstacle.map_or(done, |reason| Outcome::Skipped(reason).into()))
    }
}

struct NewFile<'a> {
    bytes: Joined<'a>,
    /// For each piece of code, `None` if it stays as it is.
    expectations: Vec<Option<Expected>>,
    left: Option<String>,
}

fn assemble<'a>(
    found: &'a Found,
    decisions: Vec<Decision<'a>>,
    blind_spot: Option<&str>,
) -> Result<NewFile<'a>, Outcome> {
    let mut left = None;
    let replacements = Vec::from_iter(decisions.into_iter().map(|decision| match decision {
        Decision::Replace(replacement) => Some(replacement),
        Decision::ReplaceInPart(replacement, reason) => {
            left.get_or_insert(reason);
            Some(replacement)
        }
        Decision::Keep => None,
        Decision::Decline(reason) => {
            left.get_or_insert(reason);
            None
        }
    }));
    let left = left.or(blind_spot.map(str::to_owned));
    if replacements.iter().all(Option::is_none) {
        return Err(left.map_or(Outcome::Unchanged, Outcome::Skipped));
    }
    let expectations = replacements.iter().map(|new| new.as_ref().map(|new| new.expected)).collect();
    let bytes = found.replace(replacements).map_err(|reason| Outcome::Skipped(format!("{reason:#}")))?;
    Ok(NewFile { bytes, expectations, left })
}
