//! `compress`, `decompress` and `prune`: a line for each file, then a summary.

use std::io::{self, BufWriter, Write};

use anyhow::Result;

use crate::cli::progress::size;
use crate::cli::report::{Failures, counted, printable};
use crate::jobs::rewrite::{Outcome, Report};

#[derive(Default)]
struct Totals {
    rewritten: usize,
    removed: usize,
    unchanged: usize,
    skipped: usize,
    before: u64,
    after: u64,
}

/// `done` is the verb for a file that was rewritten.
pub fn print(reports: Vec<Report>, done: &str, dry_run: bool, failures: &mut Failures) -> Result<()> {
    let mut totals = Totals::default();
    let mut inflated_at_start = 0;
    let describe = |Report { path, is_named, done: result }| {
        let result = failures.note(result)?;
        inflated_at_start += result.inflated_at_start;
        let line = totals.add(result.outcome, is_named)?;
        Some(format!("{}: {line}", path.display()))
    };
    let lines: Vec<_> = reports.into_iter().filter_map(describe).collect();
    let mut out = BufWriter::new(io::stdout().lock());
    lines.into_iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    if inflated_at_start > 0 {
        writeln!(
            out,
            "ROCm 6 will inflate {} each time a program with this code starts, for every GPU; \
             `fatlink prune` cuts that to the GPUs you keep",
            size(inflated_at_start)
        )?;
    }

    let Totals { rewritten, removed, unchanged, skipped, before, after } = totals;
    write!(out, "{}{} {done}", if dry_run { "Dry run, nothing written: " } else { "" }, counted(rewritten, "file"))?;
    for (count, what) in
        [(removed, "removed"), (unchanged, "unchanged"), (skipped, "skipped"), (failures.count, "failed")]
    {
        if count > 0 {
            write!(out, ", {count} {what}")?;
        }
    }
    match before.checked_sub(after) {
        _ if rewritten + removed == 0 => writeln!(out),
        Some(saving) if removed > 0 => writeln!(out, "; saving {}", size(saving)),
        Some(saving) => writeln!(out, "; {} -> {}, saving {}", size(before), size(after), size(saving)),
        None => writeln!(out, "; {} -> {}", size(before), size(after)),
    }?;
    Ok(out.flush()?)
}

impl Totals {
    /// Counts an outcome, and returns what to say about it.
    fn add(&mut self, outcome: Outcome, is_named: bool) -> Option<String> {
        match outcome {
            Outcome::NoDeviceCode => is_named.then(|| "no device code".to_owned()),
            Outcome::Unchanged => {
                self.unchanged += 1;
                is_named.then(|| "nothing to change".to_owned())
            }
            Outcome::Skipped(reason) => {
                self.skipped += 1;
                Some(format!("skipped: {reason}"))
            }
            Outcome::Rewritten { before, after, left } => {
                self.rewritten += 1;
                self.before += before;
                self.after += after;
                let left = left.map(|reason| format!("; part skipped: {reason}")).unwrap_or_default();
                Some(format!("{} -> {}{left}", size(before), size(after)))
            }
            Outcome::Removed { size } => {
                self.removed += 1;
                self.before += size;
                Some("removed".to_owned())
            }
        }
    }
}
