//! `replace`: putting a code object back into the file that it came from.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::examine::{self, Examined};
use super::rewrite::{Change, Decision, Done, OtherChanges, Outcome, Report, Request, rewrite_all};
use super::runtimes::{FileRuntimes, Runtimes};
use super::verify::entry_fault;
use crate::formats::bundle::Entry;
use crate::formats::code_object::{self, Target};
use crate::formats::compressed::Check;
use crate::formats::container::{self, DeviceCode, Effort, Found};
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;
use crate::formats::runtime::Support;
use crate::formats::{spirv, zebin};
use crate::io::{AtPath, Input, quoted};
use crate::tree::TreeFile;

/// An entry, in the words of `list`.
pub struct Choice {
    /// It may be left out where only one bundle has code for the GPU.
    pub bundle: Option<usize>,
    pub gpu: Gpu,
}

/// The request names one file. That it cannot be changed is an error.
pub fn replace(request: &Request, choice: &Choice, code: &Path, runtimes: &Runtimes) -> Result<Vec<Report>> {
    let file = match &request.tree.files[..] {
        [file] if file.is_named() => file,
        _ => bail!("name one file: not a directory, and in a wheel its member, as in WHEEL/MEMBER"),
    };
    let code = Input::open(code)?;
    let Examined { result, blind_spot } = examine::with_all_code(file, |_, found| {
        let (bundle, _) = choice.find_in(found)?;
        found.code[bundle].pinned.as_ref().map_or(Ok(()), |reason| bail!("{reason}"))
    })?;
    result.context(blind_spot.unwrap_or("it has no device code")).at(file.path())?;
    let reports = rewrite_all(request, &Replace { choice, code: &code, runtimes }, &OtherChanges::default())?;
    reports.iter().try_for_each(ensure_not_skipped)?;
    Ok(reports)
}

/// The wheel around a file may have to stay as it is, even where the file could change.
fn ensure_not_skipped(Report { path, done, .. }: &Report) -> Result<()> {
    match done {
        Ok(Done { outcome: Outcome::Skipped(reason), .. }) => Err(anyhow!(reason.clone())).at(path),
        Ok(Done { wheel: Some(wheel), .. }) => wheel.members.iter().try_for_each(ensure_not_skipped),
        _ => Ok(()),
    }
}

impl Choice {
    /// The indices of the bundle and of the entry.
    fn find_in(&self, found: &Found) -> Result<(usize, usize)> {
        // Its code lies in other files, which are the ones to name.
        if let Some(reason) = found.code.iter().find_map(|code| code.reference.as_ref().and(code.pinned.as_ref())) {
            bail!("{reason}");
        }
        let count = found.code.len();
        if let Some(bundle) = self.bundle {
            ensure!(bundle < count, "it has no bundle {bundle}; the last is {}", count.saturating_sub(1));
        }
        let bundles = found.code.iter().enumerate().filter(|(index, _)| self.bundle.is_none_or(|only| only == *index));
        let entries = bundles.flat_map(|(bundle, code)| {
            let filled = code.entries.iter().enumerate().filter(|(_, row)| row.size > 0);
            filled.map(move |(entry, row)| ((bundle, entry), EntryId::parse(&row.id)))
        });
        let all = Vec::from_iter(entries.filter(|(_, id)| !id.is_host()).map(|(place, id)| (place, id.gpu())));
        let mut fitting = Vec::from_iter(all.iter().filter(|(_, target)| self.gpu.matches(target)));
        if fitting.iter().any(|(_, target)| *target == self.gpu) {
            fitting.retain(|(_, target)| *target == self.gpu);
        }
        let names = |entries: Vec<&(_, Gpu)>| {
            let names = BTreeSet::from_iter(entries.iter().map(|(_, target)| target.to_string()));
            Vec::from_iter(names).join(", ")
        };
        let (gpu, place) = (&self.gpu, self.bundle.map_or("it".to_owned(), |bundle| format!("bundle {bundle}")));
        match fitting[..] {
            [&(only, _)] => Ok(only),
            [] => bail!("{place} has no code for {gpu}; it has {}", names(all.iter().collect())),
            [((first, _), _), .., ((last, _), _)] if first != last => {
                bail!("several bundles have code for {gpu}, from {first} to {last}; choose one with --bundle")
            }
            _ => bail!("{place} has several entries for {gpu} ({}); name one of them in full", names(fitting)),
        }
    }
}

struct Replace<'a> {
    choice: &'a Choice,
    code: &'a Input,
    runtimes: &'a Runtimes,
}

struct ChosenEntry {
    /// Where the chosen bundle is in memory, which tells it from the others.
    address: usize,
    entry: usize,
    runtimes: FileRuntimes,
}

impl Change for Replace<'_> {
    type Facts = ChosenEntry;
    const IS_DEMAND: bool = true;

    fn study(&self, _: &TreeFile, found: &Found) -> Result<ChosenEntry> {
        let (bundle, entry) = self.choice.find_in(found)?;
        Ok(ChosenEntry {
            address: (&raw const found.code[bundle]).addr(),
            entry,
            runtimes: self.runtimes.of_file(found)?,
        })
    }

    fn screen(&self, facts: &ChosenEntry, code: &DeviceCode) -> Option<Decision<'static>> {
        match std::ptr::from_ref(code).addr() == facts.address {
            true => code.pinned.clone().map(Decision::Decline),
            false => Some(Decision::Keep),
        }
    }

    fn apply<'c>(&self, facts: &ChosenEntry, code: &'c DeviceCode) -> Result<Decision<'c>> {
        let content = code.content(Check::Damage)?;
        let mut payloads = Vec::from_iter(code.entries_in(&content).map(|entry| entry.payload));
        let old = Entry { id: &code.entries[facts.entry].id, payload: payloads[facts.entry] };
        if old.payload == &self.code[..] {
            return Ok(Decision::Keep);
        }
        let misfit = || format!("{} cannot take the place of {}", quoted(self.code.path()), old.id);
        ensure_fits(old, self.code).with_context(misfit)?;
        if let (Ok(old), Ok(new)) = (Target::read(old.payload), Target::read(self.code))
            && new.abi_version > old.abi_version
            && let Support::Lacking(reason) = facts.runtimes.of(code).reads_code_object(new.code_object_version())
        {
            bail!("{}: {reason}", misfit());
        }
        payloads[facts.entry] = self.code;
        let new = code.form.with_payloads(code, &payloads, Effort::default())?;
        self.code.ensure_unchanged()?;
        new.map(Decision::Replace).context("this form of device code cannot be replaced")
    }
}

/// Only code that says what it is for can be told from code for another GPU, so nothing else is taken.
fn ensure_fits(old: Entry, new: &[u8]) -> Result<()> {
    let is_image = |code: &[u8]| spirv::is_module(code) || zebin::is_zebin(code);
    if is_image(old.payload) && is_image(new) {
        let target = |image| anyhow::Ok(container::find(image)?.code[0].ids().map(EntryId::parse).next());
        let [old, new] = [target(old.payload)?, target(new)?].map(|id| id.map(|id| id.gpu().to_string()));
        ensure!(old == new, "it holds code for {}", new.unwrap_or_default());
        return Ok(());
    }
    ensure!(is_image(new) || code_object::is_code_object(new), "it is no AMD code object, SPIR-V module or zebin");
    ensure!(code_object::is_code_object(old.payload) && !is_image(new), "it is another kind of code");
    match (code_object::is_linked(old.payload)?, code_object::is_linked(new)?) {
        (true, false) => bail!("it is not linked yet"),
        (false, true) => bail!("it is linked, and the entry is still to be linked"),
        _ => {}
    }
    let (target, id) = (Target::read(new)?, EntryId::parse(old.id));
    let is_named = target.processor() == Some(&id.processor);
    let is_same = Target::read(old.payload).is_ok_and(|old| old.has_processor_of(target));
    ensure!(is_named || is_same, "it holds code for {}", target.describe());
    entry_fault(Entry { id: old.id, payload: new })?.map_or(Ok(()), |fault| bail!("{fault}"))
}
