//! The summary of a log that `fatlink run` ends with.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::uncompressed::{UncompressedCode, without_file_names};
use crate::cli::log::{LogLine, Route, Work};
use crate::cli::phrases::{counted, size};
use crate::io::quoted;
use crate::settings::Role;
use crate::sys::conventions::shell_word;

/// The command that the report suggests for code objects that went into no bundle.
const COMPRESS: &str = "fatlink compress --rocm 6.2 --wrap";

const MAX_REASONS: usize = 8;
const MAX_NAMES: usize = 3;

/// Past this many files, a command names their directories instead.
const MAX_ARGUMENTS: usize = 8;

#[derive(Default)]
pub struct BuildReport {
    native: BTreeMap<Role, CallTotals>,
    forwarded: BTreeMap<(Role, String), CallTotals>,
    saved_in_host_links: u64,
    saved_in_bundles: u64,
    uncompressed: UncompressedCode,
    pub unwatched_programs: Vec<PathBuf>,
    /// Why the library could not be preloaded, and what the user can do about it.
    pub why_not_preloaded: Option<String>,
}

#[derive(Default)]
struct CallTotals {
    calls: usize,
    failed: usize,
    before: u64,
    after: u64,
}

impl BuildReport {
    pub fn of(calls: &[LogLine]) -> Self {
        let mut report = Self { uncompressed: UncompressedCode::in_build(calls), ..Self::default() };
        for call in calls {
            let saved = call.input_bytes.unwrap_or(0).saturating_sub(call.output_bytes.unwrap_or(0));
            match call.work {
                Work::HostLink => report.saved_in_host_links += saved,
                Work::Bundle => report.saved_in_bundles += saved,
                Work::Unbundle | Work::DeviceLink | Work::Other => {}
            }
            let totals = match call.route {
                Route::Native => report.native.entry(call.tool).or_default(),
                Route::Forward => {
                    let reason = without_file_names(call.reason.as_deref().unwrap_or_default());
                    report.forwarded.entry((call.tool, reason)).or_default()
                }
            };
            totals.calls += 1;
            totals.failed += usize::from(call.status != 0);
            totals.before = totals.before.saturating_add(call.input_bytes.unwrap_or(0));
            totals.after = totals.after.saturating_add(call.output_bytes.unwrap_or(0));
        }
        report
    }

    pub fn json(&self) -> Value {
        let native = self.native.iter().map(|(tool, totals)| totals.json(*tool, Route::Native, None));
        let forwarded =
            self.forwarded.iter().map(|((tool, why), totals)| totals.json(*tool, Route::Forward, Some(why)));
        let UncompressedCode { code_objects, vanished_code_objects, plain_files } = &self.uncompressed;
        let left_plain = plain_files.iter().flat_map(|(reason, files)| {
            files.iter().map(move |file| json!({"file": file.to_string_lossy(), "reason": reason}))
        });
        json!({
            "calls": Vec::from_iter(native.chain(forwarded)),
            "not_preloaded": self.why_not_preloaded,
            "not_followed": Vec::from_iter(self.unwatched_programs.iter().map(|path| path.to_string_lossy())),
            "left_plain": Vec::from_iter(left_plain),
            "never_compressed": Vec::from_iter(code_objects.keys().map(|path| path.to_string_lossy())),
            "totals": {
                "native": self.native_calls(),
                "forwarded": self.forwarded_calls(),
                "saved_in_host_links": self.saved_in_host_links,
                "saved_in_bundles": self.saved_in_bundles,
                "moved_before_bundling": vanished_code_objects,
            },
        })
    }

    fn native_calls(&self) -> usize {
        self.native.values().map(|totals| totals.calls).sum()
    }

    fn forwarded_calls(&self) -> usize {
        self.forwarded.values().map(|totals| totals.calls).sum()
    }

    /// Returns whether there were any calls.
    fn write_calls(&self, out: &mut fmt::Formatter) -> Result<bool, fmt::Error> {
        let (native, forwarded) = (self.native_calls(), self.forwarded_calls());
        if native + forwarded == 0 {
            writeln!(out, "fatlink: never called: the build had nothing to bundle or link, or took it from a cache")?;
            return Ok(false);
        }
        writeln!(out, "fatlink: {native} done natively, {forwarded} forwarded")?;
        for (tool, totals) in &self.native {
            totals.write_row(out, *tool, "native")?;
        }
        let mut rows: Vec<_> = self.forwarded.iter().collect();
        rows.sort_by_key(|(_, totals)| (Reverse(totals.before), Reverse(totals.calls)));
        let (shown, rest) = rows.split_at(rows.len().min(MAX_REASONS));
        for ((tool, reason), totals) in shown {
            totals.write_row(out, *tool, &format!("forwarded: {reason}"))?;
        }
        if let calls @ 1.. = rest.iter().map(|(_, totals)| totals.calls).sum::<usize>() {
            writeln!(out, "{calls:>7} forwarded for other reasons, which FATLINK_LOG records")?;
        }
        Ok(true)
    }

    fn write_blind_spots(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(advice) = &self.why_not_preloaded {
            writeln!(
                out,
                "fatlink: may have missed every tool that gcc or clang did not start, and the bundler under clang's new \
                 offload driver: {advice}"
            )?;
        }
        if !self.unwatched_programs.is_empty() {
            let programs = some_names(&self.unwatched_programs);
            writeln!(out, "fatlink: may have missed tools below programs that it cannot follow: {programs}")?;
        }
        Ok(())
    }

    fn write_uncompressed(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let UncompressedCode { code_objects, vanished_code_objects, plain_files } = &self.uncompressed;
        for (reason, files) in plain_files {
            writeln!(out, "fatlink: {} left plain: {reason}", counted(files.len(), "file"))?;
            writeln!(out, "        {}", some_names(files))?;
        }
        if !code_objects.is_empty() {
            let (count, bytes) = (counted(code_objects.len(), "code object"), size(code_objects.values().sum()));
            writeln!(
                out,
                "fatlink: kernels were linked and never compressed: {count}, {bytes}. If only HIP loads them:"
            )?;
            writeln!(out, "        {COMPRESS} {}", as_arguments(code_objects.keys()))?;
        } else if *vanished_code_objects > 0 {
            let count = counted(*vanished_code_objects, "code object");
            writeln!(
                out,
                "fatlink: {count} went into no bundle before being moved or removed. If any are shipped for HIP:"
            )?;
            writeln!(out, "        {COMPRESS} DIRECTORY")?;
        }
        Ok(())
    }
}

impl fmt::Display for BuildReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let was_called = self.write_calls(out)?;
        self.write_blind_spots(out)?;
        self.write_uncompressed(out)?;
        match (self.saved_in_host_links, self.saved_in_bundles) {
            _ if !was_called => Ok(()),
            (0, 0) => writeln!(out, "fatlink: saved 0 B"),
            (links, bundles) => writeln!(
                out,
                "fatlink: saved {}: {} in host links, and {} in bundles that the build asked to have compressed",
                size(links + bundles),
                size(links),
                size(bundles)
            ),
        }
    }
}

fn some_names(paths: &[PathBuf]) -> String {
    let names = Vec::from_iter(paths.iter().take(MAX_NAMES).map(|path| quoted(path))).join(", ");
    if paths.len() > MAX_NAMES { format!("{names} and {} more", paths.len() - MAX_NAMES) } else { names }
}

/// Quotes the files for a shell. If they are many, their directories stand for them.
fn as_arguments<'a>(files: impl Iterator<Item = &'a PathBuf>) -> String {
    let mut paths: BTreeSet<&Path> = files.map(PathBuf::as_path).collect();
    if paths.len() > MAX_ARGUMENTS {
        paths = paths.iter().filter_map(|path| path.parent()).collect();
    }
    let outermost = paths.iter().filter(|path| !path.ancestors().skip(1).any(|above| paths.contains(above)));
    let words = outermost.map(|path| String::from_utf8_lossy(&shell_word(path.as_os_str())).into_owned());
    Vec::from_iter(words).join(" ")
}

impl CallTotals {
    fn json(&self, tool: Role, route: Route, reason: Option<&str>) -> Value {
        let Self { calls, failed, before, after } = self;
        json!({
            "tool": tool, "route": route, "reason": reason,
            "count": calls, "failed": failed, "before": before, "after": after,
        })
    }

    fn write_row(&self, out: &mut fmt::Formatter, tool: Role, route: &str) -> fmt::Result {
        let tool = match tool {
            Role::Bundler => "bundler",
            Role::Linker => "linker",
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
