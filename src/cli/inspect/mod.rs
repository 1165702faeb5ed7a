//! The commands that look inside built files.

mod kernels;
mod verify;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use serde_json::json;

use super::arguments::{Exclusions, GpuList, InputPaths, gpu_list};
use super::list;
use super::phrases::{counted, line_about, printable, remarks, size};
use super::report::{Failures, NO_CODE, ReportStyle, Summary, UnexaminedFiles};
use crate::formats::gpu::Gpu;
use crate::io::quoted;
use crate::jobs;
use crate::jobs::kpack::KpackCache;
use crate::settings::Settings;
use crate::tree::{ProvisionalChanges, Tree};

#[derive(clap::Subcommand)]
pub enum InspectCommand {
    /// Show the device code in files and directories, and each GPU's share of it; or the files in an archive
    List {
        #[command(flatten)]
        paths: InputPaths,
        #[command(flatten)]
        exclusions: Exclusions,
        /// Print only the totals: what kinds of bytes there are, each GPU's share, and what would save the most
        #[arg(long)]
        totals: bool,
        /// List each AMD kernel with its size, registers, LDS and scratch, and sum them by template
        #[arg(long)]
        kernels: bool,
        /// With --kernels, only the code that runs on these GPUs
        #[arg(long, value_name = "NAME,...", value_parser = gpu_list, requires = "kernels")]
        gpu: Vec<GpuList>,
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
        #[command(flatten)]
        exclusions: Exclusions,
        /// Only the code for these targets, as `list` shows them
        #[arg(long, value_name = "NAME,...", value_parser = gpu_list)]
        gpu: Vec<GpuList>,
        #[command(flatten)]
        style: ReportStyle,
    },
    /// Check that device code is undamaged, and that its runtime can load it on the GPUs that you name
    Verify(verify::VerifyOptions),
}

impl InspectCommand {
    pub fn run(self, settings: &Settings) -> Result<ExitCode> {
        match self {
            Self::List { paths, exclusions, totals, kernels: true, gpu, style } => style
                .report(|failures| kernels::summary(&paths.paths, &exclusions, &gpu.concat(), totals, style, failures)),
            Self::List { paths, exclusions, totals, style, .. } => {
                style.report(|failures| list::summary(&paths.paths, &exclusions, totals, style, failures))
            }
            Self::Extract { path, exclusions, output, gpu, style } => {
                style.report(|failures| extract(path, &exclusions, &output, &gpu.concat(), style, failures))
            }
            Self::Verify(options) => options.style.report(|failures| options.run(settings, failures)),
        }
    }
}

fn extract(
    path: PathBuf,
    exclusions: &Exclusions,
    output: &Path,
    gpus: &[Gpu],
    style: ReportStyle,
    failures: &mut Failures,
) -> Result<Summary> {
    let tree = Tree::collect_excluding(std::slice::from_ref(&path), &exclusions.patterns, |error| failures.add(error))?;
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
