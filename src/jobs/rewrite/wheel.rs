//! Rewriting a wheel: its members as if they were files, then `RECORD`, and then the zip file around them.

use std::collections::HashSet;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

use super::change::Change;
use super::file::{WantedResult, rewrite_each};
use super::member::{InWheel, NewMember, WOULD_GROW};
use super::outcome::{FileReport, FileResult, Outcome, WheelResult};
use super::publisher::{OnDisk, Publisher};
use super::request::{RewriteRequest, Variant};
use super::signed::UnlessSigned;
use super::spool::Spool;
use crate::base::{Source, memory};
use crate::formats::security_catalogue::SignedDigests;
use crate::formats::wheel::{self, Fingerprint, WheelRecord};
use crate::formats::zip::{CentralDirectory, MemberFate};
use crate::io::{AtPath, names_a_file};
use crate::tree::{Progress, TreeFile, Wheel, map_files};

/// What becomes of a member in one variant.
enum MemberRevision {
    Kept(Fingerprint),
    Replaced(NewMember),
    Removed,
}

struct WheelRewrite<'a, C> {
    request: &'a RewriteRequest<'a>,
    wheel: &'a Wheel,
    /// Each variant comes with the publisher of its new wheel.
    variants: &'a [(&'a Variant<'a, C>, OnDisk<'a>)],
    spool: Spool<'a>,
    signed: &'a SignedDigests,
    /// The index of the member `RECORD`.
    record: usize,
    /// Why the wheel cannot change, if it cannot.
    obstacle: Option<&'static str>,
}

/// Gives a result for each variant. Damage to the zip file fails the wheel, and damaged device code only its member.
pub fn rewrite_wheel<C: Change>(
    request: &RewriteRequest,
    wheel: &Wheel,
    variants: &[(&Variant<C>, OnDisk)],
    signed: &SignedDigests,
) -> Result<Vec<FileResult>> {
    let Some((_, first)) = variants.first() else { return Ok(Vec::new()) };
    let record = match wheel::record_to_revise(&wheel.zip.directory.members) {
        Ok(record) => record,
        Err(reason) => return Ok(variants.iter().map(|_| Outcome::Skipped(reason.to_owned()).into()).collect()),
    };
    let spool = Spool::new(first.path(&wheel.file), request.wheels.smallest);
    let obstacle = UnlessSigned(*first, signed).obstacle(&wheel.file)?;
    let job = WheelRewrite { request, wheel, variants, spool, signed, record, obstacle };

    let mut by_variant = Vec::from_iter(variants.iter().map(|_| (Vec::new(), Vec::new())));
    for member in map_files(&wheel.members, request.progress, |index, file, progress| job.revise(index, file, progress))
    {
        for ((revisions, reports), (revision, report)) in by_variant.iter_mut().zip(member?) {
            revisions.push(revision);
            reports.extend(report);
        }
    }
    let finish = |(publisher, (revisions, reports))| job.finish(publisher, revisions, reports).at(wheel.file.path());
    variants.iter().map(|(_, publisher)| publisher).zip(by_variant).map(finish).collect()
}

impl<C: Change> WheelRewrite<'_, C> {
    /// Every member is read, so that damage anywhere is found and `RECORD` need not be trusted.
    fn revise(
        &self,
        index: usize,
        file: &TreeFile,
        progress: Progress,
    ) -> Result<Vec<(MemberRevision, Option<FileReport>)>> {
        let (file, old) = (&file.inflated()?, &self.wheel.zip.directory.members[index]);
        let is_chosen = self.wheel.is_chosen(index) && index != self.record;
        let goes = |variant: &Variant<C>| is_chosen && variant.others.removals.contains(file.path());
        let publishers = Vec::from_iter(self.variants.iter().map(|(variant, _)| {
            UnlessSigned(
                InWheel {
                    old,
                    spool: &self.spool,
                    // A manifest must lose the lines of deleted files, even if it then deflates to more bytes.
                    may_grow: self.request.wheels.may_grow || variant.others.new_texts.contains_key(file.path()),
                    obstacle: self.obstacle,
                    new: OnceLock::new(),
                },
                self.signed,
            )
        }));
        let staying = self.variants.iter().zip(&publishers).filter(|((variant, _), _)| is_chosen && !goes(variant));
        let targets =
            Vec::from_iter(staying.map(|((variant, _), publisher)| WantedResult::new(variant, file, publisher)));
        let (results, is_damaged) = match rewrite_each(file, &targets, progress) {
            Ok(all) => (Vec::from_iter(all.into_iter().map(Ok)), false),
            // The spool may have lost bytes of other members too.
            Err(error) if names_a_file(&error) || memory::is_exhausted(&error) => return Err(error),
            Err(error) => (vec![Err(error)], true),
        };

        let (input, fingerprint, mut results) = (file.open()?, OnceLock::new(), results.into_iter());
        let revisions = self.variants.iter().zip(publishers).map(|((variant, _), UnlessSigned(publisher, _))| {
            let (revision, result) = match publisher.new.into_inner().filter(|_| !is_damaged) {
                _ if goes(variant) => (MemberRevision::Removed, Some(Ok(Outcome::Removed { size: old.size }.into()))),
                Some(new) => (MemberRevision::Replaced(new), results.next()),
                None => {
                    (MemberRevision::Kept(fingerprint.get_or_init(|| Fingerprint::of(&input)).clone()), results.next())
                }
            };
            let is_of_note = |result: &Result<FileResult>| {
                file.is_named() || !matches!(result, Ok(FileResult { outcome: Outcome::NoDeviceCode, .. }))
            };
            let report = |result| FileReport { path: file.path().to_owned(), is_named: file.is_named(), result };
            (revision, result.filter(is_of_note).map(report))
        });
        Ok(revisions.collect())
    }

    fn finish(
        &self,
        publisher: &OnDisk,
        revisions: Vec<MemberRevision>,
        members: Vec<FileReport>,
    ) -> Result<FileResult> {
        if members.is_empty() {
            return Ok(Outcome::NoDeviceCode.into());
        }
        let zip = &self.wheel.zip;
        let installed = zip.directory.members.iter().map(|member| member.size).sum();
        let mut wheel =
            WheelResult { members, installed: [installed; 2], download: [zip.input.size(); 2], corrected_rows: 0 };
        let outcome = if revisions.iter().all(|revision| matches!(revision, MemberRevision::Kept(_))) {
            Outcome::Unchanged
        } else if let Some(reason) = self.write(publisher, revisions, &mut wheel)? {
            for result in wheel.members.iter_mut().filter_map(|member| member.result.as_mut().ok()) {
                if matches!(result.outcome, Outcome::Rewritten { .. } | Outcome::Removed { .. }) {
                    *result = Outcome::Skipped(reason.clone()).into();
                }
            }
            Outcome::Unchanged
        } else {
            Outcome::Rewritten { before: wheel.download[0], after: wheel.download[1], why_partial: None }
        };
        Ok(FileResult { wheel: Some(Box::new(wheel)), ..outcome.into() })
    }

    /// Writes the new wheel and notes its sizes in `result`, or gives the reason why the wheel had to stay as it was.
    fn write(
        &self,
        publisher: &OnDisk,
        mut revisions: Vec<MemberRevision>,
        result: &mut WheelResult,
    ) -> Result<Option<String>> {
        if let Some(reason) = self.obstacle {
            return Ok(Some(reason.to_owned()));
        }
        let (zip, members) = (&self.wheel.zip, &self.wheel.zip.directory.members);
        self.remove_emptied_directories(&mut revisions);
        let corrected_rows = self.revise_record(&mut revisions)?;
        let spooled = self.spool.read_back()?;
        let fates = revisions.iter().map(|revision| match revision {
            MemberRevision::Kept(_) => MemberFate::Kept,
            MemberRevision::Replaced(new) => MemberFate::Replaced(new.content(spooled.as_deref())),
            MemberRevision::Removed => MemberFate::Removed,
        });
        let bytes = zip.directory.revise(&zip.input, fates.collect())?;
        let download = bytes.size();
        if download > zip.input.size() && !self.request.wheels.may_grow {
            return Ok(Some(WOULD_GROW.to_owned()));
        }

        let listing = Vec::from_iter(members.iter().zip(&revisions).filter_map(|(old, revision)| match revision {
            MemberRevision::Kept(_) => Some((&old.name, old.size)),
            MemberRevision::Replaced(new) => Some((&old.name, new.size)),
            MemberRevision::Removed => None,
        }));
        let obstacle = publisher.put(&self.wheel.file, &zip.input, bytes, &|written| {
            let compared = CentralDirectory::parse(written).and_then(|new| {
                let new_listing = new.members.iter().map(|member| (&member.name, member.size));
                ensure!(new_listing.eq(listing.iter().copied()), "its members differ");
                Ok(())
            });
            compared.context("left as it was, because the new wheel did not read back the same")
        })?;
        if obstacle.is_none() {
            result.installed[1] = listing.iter().map(|&(_, size)| size).sum();
            (result.download[1], result.corrected_rows) = (download, corrected_rows);
        }
        Ok(obstacle)
    }

    /// Some wheels have a member for each directory. One that was empty before stays.
    fn remove_emptied_directories(&self, revisions: &mut [MemberRevision]) {
        let members = &self.wheel.zip.directory.members;
        let above = |of_removed: bool| {
            let chosen = members.iter().zip(&*revisions).filter(|(member, revision)| {
                !member.is_directory() && matches!(revision, MemberRevision::Removed) == of_removed
            });
            HashSet::<_>::from_iter(chosen.flat_map(|(member, _)| Path::new(&member.name).ancestors().skip(1)))
        };
        let emptied = &above(true) - &above(false);
        for (member, revision) in members.iter().zip(revisions) {
            if member.is_directory() && emptied.contains(Path::new(&member.name)) {
                *revision = MemberRevision::Removed;
            }
        }
    }

    /// Replaces `RECORD`, and returns how many of the unchanged files the old one was wrong about.
    fn revise_record(&self, revisions: &mut [MemberRevision]) -> Result<usize> {
        let members = &self.wheel.zip.directory.members;
        let old = WheelRecord::parse(&self.wheel.members[self.record].open()?)?;
        let (mut rows, mut corrected, none) = (Vec::new(), 0, Fingerprint::default());
        for (index, member) in members.iter().enumerate().filter(|(_, member)| !member.is_directory()) {
            let fingerprint = match &revisions[index] {
                _ if index == self.record => &none,
                MemberRevision::Kept(fingerprint) => {
                    corrected += usize::from(old.misstates(&member.name, fingerprint));
                    fingerprint
                }
                MemberRevision::Replaced(new) => &new.fingerprint,
                MemberRevision::Removed => continue,
            };
            rows.push((member.name.as_str(), fingerprint));
        }
        let new = NewMember::new(&old.revised(rows)?, &members[self.record], &self.spool)?;
        revisions[self.record] = MemberRevision::Replaced(new);
        Ok(corrected)
    }
}
