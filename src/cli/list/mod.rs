//! `list`, as a table or as JSON.

mod archive;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::report::{Failures, nothing_found, printable};
use crate::archive::is_archive;
use crate::cli::progress::size;
use crate::jobs::list::{ListedEntry, list};
use crate::tree::{Tree, TreeFile};

const BAR_WIDTH: usize = 30;

#[derive(Serialize)]
struct JsonEntry<'a> {
    file: &'a str,
    member: Option<&'a str>,
    bundle: usize,
    id: &'a str,
    target: String,
    size: u64,
    stored_size: u64,
    compressed: bool,
}

#[derive(Default)]
struct Total {
    entries: usize,
    size: u64,
    stored_size: u64,
}

/// The archives of `fatlink pack` among the paths, which `-` can only be, and the files that the rest lead to.
fn split(paths: &[PathBuf]) -> Result<(Vec<PathBuf>, Tree)> {
    let is_archive = |path: &PathBuf| {
        path == Path::new("-")
            || TreeFile::at(path)
                .and_then(|file| file.start(crate::archive::MAGIC.len()))
                .is_ok_and(|start| is_archive(&start))
    };
    let (archives, others): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(is_archive);
    Ok((archives, Tree::collect(&others)?))
}

fn entries_by_file<'a>(tree: &'a Tree, failures: &mut Failures) -> Vec<(&'a TreeFile, Vec<ListedEntry>)> {
    let results = tree.files.iter().zip(tree.map(&|_| (), |file, _| list(file)));
    results.filter_map(|(file, result)| Some((file, failures.note(result)?))).collect()
}

pub fn json(paths: &[PathBuf], failures: &mut Failures) -> Result<()> {
    let (archives, tree) = split(paths)?;
    let mut out = BufWriter::new(io::stdout().lock());
    let mut separator = "";
    write!(out, "[")?;
    let mut write_row = |row: String| write!(out, "{}\n  {row}", std::mem::replace(&mut separator, ","));
    for archive in &archives {
        failures
            .note(archive::json_rows(archive))
            .into_iter()
            .flatten()
            .try_for_each(|row| write_row(row.to_string()))?;
    }
    for (file, entries) in entries_by_file(&tree, failures) {
        let file = &file.path().to_string_lossy();
        for ListedEntry { member, bundle, id, target, size, stored_size, compressed } in entries {
            let (member, target) = (member.as_deref(), target.to_string());
            let entry = JsonEntry { file, member, bundle, id: &id, target, size, stored_size, compressed };
            write_row(serde_json::to_string(&entry)?)?;
        }
    }
    writeln!(out, "{}]", if separator.is_empty() { "" } else { "\n" })?;
    Ok(out.flush()?)
}

pub fn text(paths: &[PathBuf], only_totals: bool, failures: &mut Failures) -> Result<()> {
    let (archives, tree) = split(paths)?;
    let mut out = BufWriter::new(io::stdout().lock());
    for archive in &archives {
        let mut listing = Vec::new();
        failures.note(archive::list(archive, only_totals, &mut listing));
        out.write_all(&listing)?;
    }
    let mut totals: BTreeMap<String, Total> = BTreeMap::new();
    for (file, mut entries) in entries_by_file(&tree, failures) {
        let path = printable(file.path().display());
        // Every HIP bundle has an empty entry for the host.
        entries.retain(|entry| entry.size > 0 || entry.target.processor != "host");
        if entries.is_empty() && file.is_named() {
            writeln!(out, "{path}: {}", nothing_found(file))?;
        } else if !entries.is_empty() && !only_totals {
            writeln!(out, "{path}")?;
            write_entries(&mut out, &entries)?;
        }
        entries.iter().for_each(|entry| totals.entry(entry.target.processor.clone()).or_default().add(entry));
    }
    if !totals.is_empty() {
        write_totals(&mut out, totals)?;
    } else if failures.count == 0 && archives.is_empty() && !tree.files.iter().any(TreeFile::is_named) {
        writeln!(out, "No device code")?;
    }
    Ok(out.flush()?)
}

fn write_entries(out: &mut impl Write, entries: &[ListedEntry]) -> io::Result<()> {
    let targets: Vec<_> = entries.iter().map(|entry| entry.target.to_string()).collect();
    let width = targets.iter().map(String::len).fold("target".len(), usize::max);
    let member_heading = if entries[0].member.is_some() { "  member" } else { "" };
    writeln!(out, "  bundle  {:width$}  {:>9}  {:>9}{member_heading}", "target", "raw", "stored")?;
    for (entry, target) in entries.iter().zip(targets) {
        let member = entry.member.as_ref().map(|name| format!("  {}", printable(name))).unwrap_or_default();
        writeln!(
            out,
            "  {:>6}  {target:width$}  {:>9}  {:>9}{member}",
            entry.bundle,
            size(entry.size),
            size(entry.stored_size)
        )?;
    }
    writeln!(out)
}

impl Total {
    fn add(&mut self, entry: &ListedEntry) {
        self.entries += 1;
        self.size = self.size.saturating_add(entry.size);
        self.stored_size += entry.stored_size;
    }
}

fn write_totals(out: &mut impl Write, totals: BTreeMap<String, Total>) -> io::Result<()> {
    let all = Total {
        entries: totals.values().map(|total| total.entries).sum(),
        size: totals.values().map(|total| total.size).fold(0, u64::saturating_add),
        stored_size: totals.values().map(|total| total.stored_size).sum(),
    };
    let width = totals.keys().map(String::len).fold("total".len(), usize::max);
    let columns = |name: &str, total: &Total| {
        format!("{name:width$}  {:>7}  {:>9}  {:>9}", total.entries, size(total.size), size(total.stored_size))
    };
    writeln!(out, "{:width$}  entries  {:>9}  {:>9}  share", "GPU", "raw", "stored")?;
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, total)| std::cmp::Reverse(total.stored_size));
    for (name, total) in &totals {
        let share = total.stored_size as f64 / all.stored_size.max(1) as f64;
        let bar = "█".repeat((share * BAR_WIDTH as f64).ceil() as usize);
        writeln!(out, "{}  {:>4.0}%  {bar}", columns(name, total), share * 100.0)?;
    }
    writeln!(out, "{}", columns("total", &all))
}
