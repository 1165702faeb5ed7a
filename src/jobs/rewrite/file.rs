//! Rewriting one file: decide for each piece of code, write the new file, read it back, and only then put it in place.

use anyhow::{Context, Result, bail, ensure};

use super::change::{Change, Decision};
use super::outcome::{FileResult, Outcome};
use super::publisher::{Destination, OnDisk, Publisher};
use super::request::Variant;
use crate::base::threads::map_largest_first;
use crate::base::{Joined, Source, release};
use crate::formats::container::{self, DeviceCode, Expected, FoundCode};
use crate::io::{AtPath, Input};
use crate::jobs::examine::{blind_spot, with_code};
use crate::tree::{Progress, TreeFile};

/// One of the results to make of a file. `prune --each` wants several, from one reading.
pub struct WantedResult<'a, C> {
    change: &'a C,
    /// The new content of a file that holds no device code, such as a manifest.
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

pub fn rewrite(
    file: &TreeFile,
    change: &impl Change,
    destination: Destination,
    progress: Progress,
) -> Result<FileResult> {
    let wanted = WantedResult { change, new_text: None, publisher: &OnDisk { destination, latest_time: None } };
    Ok(rewrite_code(file, &[wanted], progress)?.map_or(Outcome::NoDeviceCode.into(), |mut all| all.remove(0)))
}

/// Gives the results in the order in which they are wanted.
pub fn rewrite_each<C: Change>(
    file: &TreeFile,
    all_wanted: &[WantedResult<C>],
    progress: Progress,
) -> Result<Vec<FileResult>> {
    if all_wanted.is_empty() {
        return Ok(Vec::new());
    }
    if let Some(result) = rewrite_code(file, all_wanted, progress)? {
        return Ok(result);
    }
    let blind_spot = blind_spot(file)?;
    let without_code = |wanted: &WantedResult<C>| match (wanted.new_text, blind_spot) {
        (Some(text), _) => replace_content(file, text, wanted.publisher),
        (None, Some(reason)) => Ok(Outcome::Skipped(reason.to_owned())),
        (None, None) => Ok(Outcome::NoDeviceCode),
    };
    all_wanted.iter().map(|wanted| without_code(wanted).map(FileResult::from)).collect()
}

/// Gives a file that holds no device code this content, in the same careful way.
fn replace_content(file: &TreeFile, content: &[u8], publisher: &dyn Publisher) -> Result<Outcome> {
    if let Some(reason) = publisher.obstacle(file)? {
        return Ok(Outcome::Skipped(reason.to_owned()));
    }
    let obstacle = publisher.put(file, &file.open()?, Joined::of(content), &|_| Ok(())).at(file.path())?;
    let rewritten = Outcome::Rewritten { before: file.size(), after: content.size(), why_partial: None };
    Ok(obstacle.map_or(rewritten, Outcome::Skipped))
}

/// A wanted result, with what its change has learnt about the file.
struct PreparedRewrite<'a, C: Change> {
    wanted: &'a WantedResult<'a, C>,
    summary: C::FileSummary,
    /// A reason to decline whatever would otherwise change.
    obstacle: Option<&'static str>,
}

fn rewrite_code<C: Change>(
    file: &TreeFile,
    all_wanted: &[WantedResult<C>],
    progress: Progress,
) -> Result<Option<Vec<FileResult>>> {
    with_code(file, |input, found| {
        ensure!(file.metadata.is_file(), "not a regular file");
        let rewrites = all_wanted.iter().map(|wanted| {
            Ok(PreparedRewrite {
                wanted,
                obstacle: wanted.publisher.obstacle(file)?,
                summary: wanted.change.summarise(file, found)?,
            })
        });
        let rewrites = rewrites.collect::<Result<Vec<_>>>()?;
        let decisions = decide(found, &rewrites, progress)?;
        let write =
            |(rewrite, decisions): (&PreparedRewrite<C>, _)| match rewrite.write(file, input, found, decisions)? {
                FileResult { outcome: Outcome::Skipped(reason), .. } if C::SKIPPING_IS_AN_ERROR => bail!(reason),
                result => Ok(result),
            };
        rewrites.iter().zip(decisions).map(write).collect()
    })
}

/// Gives each rewrite its decisions, one for each piece of code.
fn decide<'c, C: Change>(
    found: &'c FoundCode,
    rewrites: &[PreparedRewrite<C>],
    progress: Progress,
) -> Result<Vec<Vec<Decision<'c>>>> {
    let numbered = Vec::from_iter(found.code.iter().enumerate());
    let decide = |&(index, code): &(usize, &'c DeviceCode)| {
        let decisions = decide_on(code, rewrites);
        release(code.stored);
        progress(code.stored.size());
        decisions.with_context(|| format!("bundle {index}"))
    };
    let mut by_rewrite = Vec::from_iter(rewrites.iter().map(|_| Vec::new()));
    for decisions in map_largest_first(&numbered, |(_, code)| code.raw_size, decide) {
        by_rewrite.iter_mut().zip(decisions?).for_each(|(all, decision)| all.push(decision));
    }
    Ok(by_rewrite)
}

fn decide_on<'c, C: Change>(code: &'c DeviceCode, rewrites: &[PreparedRewrite<C>]) -> Result<Vec<Decision<'c>>> {
    let cheap = Vec::from_iter(rewrites.iter().map(|rewrite| rewrite.decide_cheaply(code)));
    let is_shared = code.is_compressed() && cheap.iter().filter(|decision| decision.is_none()).count() > 1;
    let decompressed = is_shared.then(|| code.with_content()).transpose()?;
    let apply = |PreparedRewrite { wanted, summary, .. }: &PreparedRewrite<C>| match &decompressed {
        Some(decompressed) => wanted.change.apply(summary, decompressed)?.into_owned(),
        None => wanted.change.apply(summary, code),
    };
    rewrites.iter().zip(cheap).map(|(rewrite, cheap)| cheap.map_or_else(|| apply(rewrite), Ok)).collect()
}

impl<C: Change> PreparedRewrite<'_, C> {
    fn decide_cheaply(&self, code: &DeviceCode) -> Option<Decision<'static>> {
        let elsewhere = code.reference.as_ref().and(code.pinned.clone()).map(Decision::Decline);
        let cheap_decision = elsewhere.or_else(|| self.wanted.change.decide_cheaply(&self.summary, code));
        cheap_decision.or_else(|| Some(Decision::Decline(self.obstacle?.to_owned())))
    }

    fn write<'c>(
        &self,
        file: &TreeFile,
        input: &Input,
        found: &'c FoundCode,
        decisions: Vec<Decision<'c>>,
    ) -> Result<FileResult> {
        let (WantedResult { change, publisher, .. }, summary) = (self.wanted, &self.summary);
        let NewFile { bytes, expectations, why_partial } =
            match assemble(found, decisions, found.blind_spot.filter(|_| !C::SKIPPING_IS_AN_ERROR)) {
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
        let outcome = Outcome::Rewritten { before: input.size(), after: bytes.size(), why_partial };
        let obstacle = publisher.put(file, input, bytes, &|new_file| {
            let compared = container::find(new_file).and_then(|new| new.ensure_made_from(found, &expectations));
            compared.context("left as it was, because the new file did not read back the same")
        })?;
        let result = FileResult { inflated_at_start, private_memory, ..outcome.into() };
        Ok(obstacle.map_or(result, |reason| Outcome::Skipped(reason).into()))
    }
}

struct NewFile<'a> {
    bytes: Joined<'a>,
    /// There is one for each piece of code, which is `None` if it stays as it is.
    expectations: Vec<Option<Expected>>,
    why_partial: Option<String>,
}

/// The error is the outcome for a file in which nothing gets replaced.
fn assemble<'a>(
    found: &'a FoundCode,
    decisions: Vec<Decision<'a>>,
    blind_spot: Option<&str>,
) -> Result<NewFile<'a>, Outcome> {
    let mut why_partial = None;
    let replacements = Vec::from_iter(decisions.into_iter().map(|decision| match decision {
        Decision::Replace(replacement) => Some(replacement),
        Decision::ReplaceInPart(replacement, reason) => {
            why_partial.get_or_insert(reason);
            Some(replacement)
        }
        Decision::Keep => None,
        Decision::Decline(reason) => {
            why_partial.get_or_insert(reason);
            None
        }
    }));
    let why_partial = why_partial.or(blind_spot.map(str::to_owned));
    if replacements.iter().all(Option::is_none) {
        return Err(why_partial.map_or(Outcome::Unchanged, Outcome::Skipped));
    }
    let expectations = replacements.iter().map(|new| new.as_ref().map(|new| new.expected)).collect();
    let bytes = found.replace(replacements).map_err(|reason| Outcome::Skipped(format!("{reason:#}")))?;
    Ok(NewFile { bytes, expectations, why_partial })
}
