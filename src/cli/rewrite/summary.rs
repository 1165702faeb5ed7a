//! What the commands that rewrite tell: the files that changed, each reason why others did not, and the totals.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::progress::{size, size_change};
use crate::cli::report::{Failures, Summary, counted, line_about, remarks};
use crate::jobs::rewrite::{Done, Outcome, Report};

#[derive(Clone, Copy)]
pub struct Wording {
    /// The verb for a file that was rewritten.
    pub done: &'static str,
    pub dry_run: bool,
    /// Give every file a line of its own.
    pub verbose: bool,
}

#[derive(Default, Serialize)]
struct Totals {
    rewritten: usize,
    removed: usize,
    unchanged: usize,
    skipped: usize,
    failed: usize,
    before: u64,
    after: u64,
    inflated_at_start: u64,
}

pub fn of(reports: Vec<Report>, wording: Wording, failures: &mut Failures) -> Summary {
    let files: Vec<(PathBuf, bool, Done)> = reports
        .into_iter()
        .filter_map(|Report { path, is_named, done }| Some((path, is_named, failures.note(done)?)))
        .collect();
    let mut totals = Totals { failed: failures.count(), ..Totals::default() };
    let (mut text, mut repeated, mut rows) = (String::new(), Vec::new(), Vec::new());
    for (path, is_named, done) in &files {
        totals.add(done);
        rows.extend((*is_named || done.outcome != Outcome::NoDeviceCode).then(|| row(path, &done.outcome)));
        let mut remark = |remark: String| repeated.push((path.as_path(), remark));
        match &done.outcome {
            Outcome::NoDeviceCode if *is_named => remark("no device code".to_owned()),
            Outcome::Unchanged if *is_named || wording.verbose => remark("nothing to change".to_owned()),
            Outcome::NoDeviceCode | Outcome::Unchanged => {}
            Outcome::Skipped(reason) => remark(format!("skipped: {reason}")),
            Outcome::Removed { .. } => remark("removed".to_owned()),
            Outcome::Rewritten { before, after, left } => {
                text += &line_about(path, &size_change(*before, *after));
                left.iter().for_each(|reason| remark(format!("part skipped: {reason}")));
            }
        }
    }
    if wording.verbose {
        text.extend(repeated.iter().map(|(path, remark)| line_about(path, remark)));
    } else {
        text += &remarks(&repeated);
    }
    text += &totals.text(wording);
    Summary { text, json: json!({"dry_run": wording.dry_run, "files": rows, "totals": totals}) }
}

fn row(path: &Path, outcome: &Outcome) -> Value {
    let (name, before, after, reason) = match outcome {
        Outcome::NoDeviceCode => ("no_device_code", None, None, None),
        Outcome::Unchanged => ("unchanged", None, None, None),
        Outcome::Skipped(reason) => ("skipped", None, None, Some(reason)),
        Outcome::Rewritten { before, after, left } => ("rewritten", Some(*before), Some(*after), left.as_ref()),
        Outcome::Removed { size } => ("removed", Some(*size), Some(0), None),
    };
    json!({"file": path.to_string_lossy(), "outcome": name, "before": before, "after": after, "reason": reason})
}

impl Totals {
    fn add(&mut self, done: &Done) {
        self.inflated_at_start += done.inflated_at_start;
        match done.outcome {
            Outcome::NoDeviceCode => {}
            Outcome::Unchanged => self.unchanged += 1,
            Outcome::Skipped(_) => self.skipped += 1,
            Outcome::Rewritten { before, after, .. } => {
                self.rewritten += 1;
                self.before += before;
                self.after += after;
            }
            Outcome::Removed { size } => {
                self.removed += 1;
                self.before += size;
            }
        }
    }

    fn text(&self, Wording { done, dry_run, .. }: Wording) -> String {
        let Self { rewritten, removed, unchanged, skipped, failed, before, after, inflated_at_start } = *self;
        let mut text = String::new();
        if inflated_at_start > 0 {
            text += &format!(
                "ROCm 6 will inflate {} each time a program with this code starts, for every GPU; \
                 `fatlink prune` cuts that to the GPUs you keep\n",
                size(inflated_at_start)
            );
        }
        text += if dry_run { "Dry run, nothing written: " } else { "" };
        text += &format!("{} {done}", counted(rewritten, "file"));
        let counts = [(removed, "removed"), (unchanged, "unchanged"), (skipped, "skipped"), (failed, "failed")];
        text.extend(counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")));
        text + &match before.checked_sub(after) {
            _ if rewritten + removed == 0 => "\n".to_owned(),
            Some(saving) if removed > 0 => format!("; saving {}\n", size(saving)),
            Some(saving) => format!("; {}, saving {}\n", size_change(before, after), size(saving)),
            None => format!("; {}\n", size_change(before, after)),
        }
    }
}
