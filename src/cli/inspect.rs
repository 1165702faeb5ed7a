//! The commands that look inside built files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use serde_json::json;

use super::arguments::{GpuList, InputPaths, ReleaseOptions, gpu_list};
use super::list;
use super::phrases::{counted, line_about, printable, remarks, size};
use super::report::{Failures, NO_CODE, ReportStyle, Summary, UnexaminedFiles};
use crate::formats::gpu::Gpu;
use crate::io::quoted;
use crate::jobs;
use crate::jobs::kpack::KpackCache;
use crate::jobs::runtimes::Runtimes;
use crate::jobs::verify::Problem;
use crate::settings::Settings;
use crate::tree::{ProvisionalChanges, Tree};

#[derive(clap::Subcommand)]
pub enum InspectCommand {
    /// Show the device code in files and directories, and each GPU's share of it; or the files in an archive
    List {
        #[command(flatten)]
        paths: InputPaths,
        /// Print only the totals
        #[arg(long)]
        totals: bool,
        #[command(flatten)]
        style: ReportStyle,
    },
    /// Write each code object to a file of its own
    Extract {
        /// A file with device code, or a directory of them
        path: PathBuf,
        /// The directory to write to
        #[arg(short, long, value_name = "DIR")]
        output: PathBuf,
        /// Only the code for these targets, as `list` shows them
        #[arg(long, value_name = "NAME,...", value_parser = gpu_list)]
        gpu: Vec<GpuList>,
        #[command(flatten)]
        style: ReportStyle,
    },
    /// Check that device code is sound, and that its runtime can load it
    Verify {
        #[command(flatten)]
        paths: InputPaths,
        #[command(flatten)]
        releases: ReleaseOptions,
        #[command(flatten)]
        style: ReportStyle,
    },
}

impl InspectCommand {
    pub fn run(self, settings: &Settings) -> Result<ExitCode> {
        match self {
            Self::List { paths, totals, style } => {
                style.report(|failures| list::summary(&paths.paths, totals, style, failures))
            }
            Self::Extract { path, output, gpu, style } => {
                style.report(|failures| extract(path, &output, &gpu.concat(), style, failures))
            }
            Self::Verify { paths, releases, style } => {
                style.report(|failures| verify(&paths.paths, &releases.resolve(settings), style, failures))
            }
        }
    }
}

fn extract(path: PathBuf, output: &Path, gpus: &[Gpu], style: ReportStyle, failures: &mut Failures) -> Result<Summary> {
    let tree = Tree::collect(std::slice::from_ref(&path), |error| failures.add(error))?;
    let bar = style.bar(tree.total_bytes(), "extracting");
    // Dropping this removes the new directories that a failure has left empty.
    let new_directories = ProvisionalChanges::default();
    let cache = KpackCache::default();
    let results = tree.map(&|bytes| bar.inc(bytes), |file, progress| {
        jobs::extract::extract(
            file,
            &output.join(tree.relative(&file.names[0])),
            gpus,
            &new_directories,
            &cache,
            progress,
        )
    });
    drop(bar);

    let (mut files, mut bytes, mut targets) = (Vec::new(), 0, BTreeSet::new());
    let mut unexamined = UnexaminedFiles::default();
    for (file, result) in tree.files.iter().zip(results) {
        let Some(extracted) = failures.note(result).and_then(|examined| unexamined.note(file, examined)) else {
            continue;
        };
        files.extend(extracted.files);
        bytes += extracted.bytes;
        targets.extend(extracted.targets);
    }
    if files.is_empty() && !targets.is_empty() {
        let asked = gpus.iter().map(Gpu::to_string).collect::<Vec<_>>().join(" or ");
        bail!("{}: no code for {asked}; it has {}", quoted(&path), Vec::from_iter(targets).join(", "));
    }
    let total = match files.len() {
        0 if failures.count() == 0 && unexamined.remarks.is_empty() => line_about(&path, NO_CODE),
        0 if failures.count() == 0 => String::new(),
        count => format!("{} written to {}, {}\n", counted(count, "file"), printable(output.display()), size(bytes)),
    };
    let names = Vec::from_iter(files.iter().map(|path| path.to_string_lossy()));
    let text = remarks(&unexamined.remarks) + &total;
    Ok(Summary {
        text,
        json: json!({"files": names, "skipped": unexamined.json, "totals": {"files": files.len(), "size": bytes}}),
    })
}

fn verify(paths: &[PathBuf], runtimes: &Runtimes, style: ReportStyle, failures: &mut Failures) -> Result<Summary> {
    let tree = Tree::collect(paths, |error| failures.add(error))?;
    let bar = style.bar(tree.total_bytes(), "verifying");
    let cache = KpackCache::default();
    let results =
        tree.map(&|bytes| bar.inc(bytes), |file, progress| jobs::verify::verify(file, runtimes, &cache, progress));
    let (data_files, data_errors) = jobs::compressed_data::verify(&tree);
    drop(bar);

    data_errors.into_iter().for_each(|error| failures.add(error));
    let (mut rows, mut checked, mut unexamined) = (Vec::new(), 0, UnexaminedFiles::default());
    for (file, result) in tree.files.iter().zip(results) {
        let Some(findings) = failures.note(result).and_then(|examined| unexamined.note(file, examined)) else {
            continue;
        };
        checked += findings.checked;
        for Problem { location, cause } in &findings.errors {
            match location.is_empty() {
                true => failures.add(anyhow!("{}: {cause}", quoted(file.path()))),
                false => failures.add_in(file.path(), location, cause),
            }
        }
        findings.warnings.iter().for_each(|warning| failures.warn(format!("{}: {warning}", quoted(file.path()))));
        let faults = Vec::from_iter(findings.errors.iter().map(Problem::to_string));
        let mut row =
            json!({"file": file.path().to_string_lossy(), "code_objects": findings.checked, "faults": faults});
        if let Some(targets) = findings.kpack_targets {
            let targets = Vec::from_iter(targets.iter().map(Gpu::to_string));
            let remark = format!("its archives have code for {}, and for no other GPU", targets.join(", "));
            unexamined.remarks.extend((!targets.is_empty()).then(|| (file.path(), remark)));
            row["targets"] = targets.into();
        }
        rows.push(row);
    }
    let (files, faults) = (rows.len(), failures.count());
    let found = if faults == 0 { "no faults".to_owned() } else { counted(faults, "fault") };
    let data =
        if data_files > 0 { format!(" and {}", counted(data_files, "compressed data file")) } else { String::new() };
    let mut total =
        format!("{} in {}{data} checked: {found}\n", counted(checked, "code object"), counted(files, "file"));
    if checked + data_files == 0 && faults == 0 {
        failures.add(anyhow!("nothing was checked: the paths hold no code that fatlink can read"));
        total.clear();
    }
    Ok(Summary {
        text: remarks(&unexamined.remarks) + &total,
        json: json!({"files": rows, "skipped": unexamined.json, "totals": {"files": files, "code_objects": checked, "data_files": data_files, "faults": faults}}),
    })
}
