//! The summary of a log that `fatlink run` ends with.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use crate::cli::progress::size;
use crate::cli::stand_in::{Record, Route, Tool};

const MOST_REASONS: usize = 8;

#[derive(Default)]
pub struct Report {
    native: BTreeMap<Tool, Tally>,
    forwarded: BTreeMap<(Tool, String), Tally>,
}

#[derive(Default)]
struct Tally {
    calls: usize,
    failed: usize,
    before: u64,
    after: u64,
}

impl Report {
    /// A line that a killed call left unfinished is passed over.
    pub fn of(log: &[u8]) -> Self {
        let mut report = Self::default();
        for record in log.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Record>(line).ok()) {
            let tally = match record.route {
                Route::Native => report.native.entry(record.tool).or_default(),
                Route::Forward => {
                    let reason = without_file_names(&record.reason.unwrap_or_default());
                    report.forwarded.entry((record.tool, reason)).or_default()
                }
            };
            tally.calls += 1;
            tally.failed += usize::from(record.status != 0);
            tally.before = tally.before.saturating_add(record.input_bytes.unwrap_or(0));
            tally.after = tally.after.saturating_add(record.output_bytes.unwrap_or(0));
        }
        report
    }
}

/// Calls that differ only in the file that a reason names belong in one row.
fn without_file_names(reason: &str) -> String {
    let parts = reason.split(": ").filter(|part| !(part.starts_with('\'') && part.ends_with('\'')));
    parts.collect::<Vec<_>>().join(": ")
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let native: usize = self.native.values().map(|tally| tally.calls).sum();
        let forwarded: usize = self.forwarded.values().map(|tally| tally.calls).sum();
        if native + forwarded == 0 {
            return writeln!(
                out,
                "fatlink: never called: the build had nothing to bundle or link, took it from a cache, \
                 or names its tools by their full paths"
            );
        }
        writeln!(out, "fatlink: {native} done natively, {forwarded} forwarded")?;
        for (tool, tally) in &self.native {
            tally.write_row(out, *tool, "native")?;
        }
        let mut rows: Vec<_> = self.forwarded.iter().collect();
        rows.sort_by_key(|(_, tally)| (Reverse(tally.before), Reverse(tally.calls)));
        let (shown, rest) = rows.split_at(rows.len().min(MOST_REASONS));
        for ((tool, reason), tally) in shown {
            tally.write_row(out, *tool, &format!("forwarded: {reason}"))?;
        }
        match rest.iter().map(|(_, tally)| tally.calls).sum() {
            0_usize => Ok(()),
            calls => writeln!(out, "{calls:>7} forwarded for other reasons, which FATLINK_LOG records"),
        }
    }
}

impl Tally {
    fn write_row(&self, out: &mut fmt::Formatter, tool: Tool, route: &str) -> fmt::Result {
        let tool = match tool {
            Tool::Bundler => "bundler",
            Tool::Linker => "linker",
        };
        write!(out, "{:>7} {tool:<7}  {route}", self.calls)?;
        if self.before > 0 {
            write!(out, ", {} -> {}", size(self.before), size(self.after))?;
        }
        if self.failed > 0 {
            write!(out, ", {} failed", self.failed)?;
        }
        writeln!(out)
    }
}
