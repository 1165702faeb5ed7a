//! The commands that rewrite built files.

mod prune_findings;
mod summary;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use self::summary::Wording;
use super::arguments::{Exclusions, GpuList, InputPaths, ReleaseOptions, gpu_list, source_date_epoch};
use super::phrases::{counted, line_about, size};
use super::report::{Failures, ReportStyle, Summary};
use super::savings;
use crate::formats::container::Effort;
use crate::formats::gpu::Gpu;
use crate::jobs::compress::{CompressionRules, LoadCosts, compress};
use crate::jobs::debug_directory::DebugDirectory;
use crate::jobs::decompress::decompress;
use crate::jobs::prune::{PruneResult, PrunedCopy, prune, prune_each};
use crate::jobs::remaining_savings::largest_remaining_saving;
use crate::jobs::replace::{EntryChoice, replace};
use crate::jobs::rewrite::{Downloads, FileReport, RewriteRequest, WheelOptions};
use crate::jobs::runtimes::Runtimes;
use crate::settings::Settings;
use crate::tree::Tree;

#[derive(clap::Subcommand)]
pub enum RewriteCommand {
    /// Compress the device code in libraries, programs, objects and bundles
    Compress {
        #[command(flatten)]
        rewriting: RewriteOptions,
        #[command(flatten)]
        options: CompressOptions,
    },
    /// Turn compressed bundles, objects and static archives back into plain ones
    Decompress {
        #[command(flatten)]
        rewriting: RewriteOptions,
    },
    /// Drop the code of other GPUs, and their files from a Tensile library directory
    Prune {
        #[command(flatten)]
        rewriting: RewriteOptions,
        /// The GPUs to keep, such as gfx90a,gfx1100, gfx90a:xnack-, sm_90 or intel_gpu_12_60_7. Semicolons separate them too
        #[arg(long, required_unless_present = "each", value_name = "NAME,...", value_parser = gpu_list)]
        keep: Vec<GpuList>,
        /// Write one copy per GPU to PATH/GPU/NAME, for the GPUs in --keep or else all GPUs found
        #[arg(long, requires = "output")]
        each: bool,
        /// Also delete other GPUs' code files, MIOpen databases and AOTriton images, and the data of libraries that serve no kept GPU
        #[arg(long)]
        delete_files: bool,
    },
    /// Put a code object back into the file that it was extracted from
    Replace {
        /// A file with device code
        file: PathBuf,
        /// The new code object, SPIR-V module or zebin
        code: PathBuf,
        /// The bundle's number, as `list` shows it; needed where several have code for the GPU
        #[arg(long, value_name = "N")]
        bundle: Option<usize>,
        /// The entry's target, as `list` shows it
        #[arg(long, value_name = "NAME")]
        gpu: Gpu,
        /// Accept code that lacks some of the old kernels; the program cannot launch those
        #[arg(long)]
        allow_missing_kernels: bool,
        #[command(flatten)]
        output_options: OutputOptions,
    },
}

#[derive(Args)]
pub struct RewriteOptions {
    #[command(flatten)]
    paths: InputPaths,
    #[command(flatten)]
    exclusions: Exclusions,
    #[command(flatten)]
    output_options: OutputOptions,
    /// Change a wheel even where that makes it larger
    #[arg(long)]
    allow_larger_download: bool,
}

#[derive(Args, Default)]
pub struct OutputOptions {
    /// Write a complete copy here instead of rewriting in place
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Show what would happen, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print one line per file instead of grouping identical results
    #[arg(short, long, conflicts_with_all = ["json", "quiet"])]
    verbose: bool,
    #[command(flatten)]
    style: ReportStyle,
}

#[derive(Args)]
pub struct CompressOptions {
    /// Use the highest compression level (slow), drop local symbols, fold identical kernels, and recompress compressed code [env: FATLINK_SMALLEST]
    #[arg(long)]
    smallest: bool,
    /// Leave the result in a form that a tarball or wheel compresses better
    #[arg(long)]
    for_download: bool,
    /// Drop the DWARF of device code, also where it is compressed already or stays plain
    #[arg(long)]
    strip_debug: bool,
    /// Keep the DWARF that --strip-debug drops in DIR/.build-id, where debuggers find it
    #[arg(long, value_name = "DIR", requires = "strip_debug")]
    debug_dir: Option<PathBuf>,
    /// Store SYCL images as one stream, which the file decompresses into private memory when it is loaded, on any runtime
    #[arg(long, conflicts_with = "strip_debug")]
    self_inflating: bool,
    /// Compress the data files of rocBLAS, hipBLASLt, hipSPARSELt and MIOpen too, and change the libraries to read them
    #[arg(long)]
    data: bool,
    /// Compress bare code objects outside Tensile directories too. They are then no longer ELF files
    #[arg(long)]
    wrap: bool,
    #[command(flatten)]
    releases: ReleaseOptions,
}

impl CompressOptions {
    fn resolve(self, settings: &Settings, dry_run: bool) -> CompressionRules {
        let Self { smallest, for_download, strip_debug, debug_dir, self_inflating, data, wrap, releases } = self;
        let separate_debug = debug_dir.is_some();
        let debug_directory = debug_dir.map(|path| Arc::new(DebugDirectory::new(path, dry_run)));
        let effort = Effort { smallest: smallest || settings.smallest, for_download, strip_debug, separate_debug };
        CompressionRules {
            effort,
            wrap,
            self_inflating,
            data,
            debug_directory,
            skips_cuda: false,
            runtimes: releases.resolve(settings),
        }
    }
}

impl RewriteCommand {
    pub fn run(self, settings: &Settings) -> Result<ExitCode> {
        match self {
            Self::Compress { rewriting, options } => rewriting.output_options.style.report(|failures| {
                rewriting.compress(&options.resolve(settings, rewriting.output_options.dry_run), failures)
            }),
            Self::Decompress { rewriting } => rewriting.output_options.style.report(|failures| {
                let reports = rewriting.run("decompressing", failures, decompress)?;
                Ok(rewriting.summary(reports, "decompressed", failures))
            }),
            Self::Prune { rewriting, keep, each, delete_files } => rewriting.output_options.style.report(|failures| {
                if let Some(directory) = rewriting.output_options.output.as_ref().filter(|_| each) {
                    return rewriting.prune_each(directory, &keep.concat(), delete_files, failures);
                }
                let pruned =
                    rewriting.run("pruning", failures, |request| prune(request, &keep.concat(), delete_files))?;
                Ok(rewriting.summary_of_pruning(pruned, failures))
            }),
            Self::Replace { file, code, bundle, gpu, allow_missing_kernels, output_options } => {
                output_options.style.report(|failures| {
                    let (choice, runtimes) =
                        (EntryChoice { bundle, gpu, allow_missing_kernels }, Runtimes::from_settings(settings));
                    let rewriting = RewriteOptions {
                        paths: InputPaths { paths: vec![file] },
                        exclusions: Exclusions::default(),
                        output_options,
                        allow_larger_download: true,
                    };
                    let reports =
                        rewriting.run("replacing", failures, |request| replace(request, &choice, &code, &runtimes))?;
                    Ok(rewriting.summary(reports, "rewritten", failures))
                })
            }
        }
    }
}

impl RewriteOptions {
    fn compress(&self, compression: &CompressionRules, failures: &mut Failures) -> Result<Summary> {
        let downloads = (self.output_options.dry_run && !self.output_options.style.quiet).then(Downloads::default);
        let mut remaining = None;
        let (reports, costs) = self.run("compressing", failures, |request| {
            if !self.output_options.style.quiet {
                remaining = largest_remaining_saving(request.tree, compression);
            }
            let wheels = WheelOptions { smallest: compression.effort.smallest, ..request.wheels };
            compress(&RewriteRequest { wheels, downloads: downloads.as_ref(), ..*request }, compression)
        })?;
        let mut summary =
            summary::of(reports, self.wording("compressed"), costs, downloads.map(Downloads::sizes), failures);
        if let Some((option, saving)) = remaining {
            summary.text.insert_str(
                summary.text.trim_end().rfind('\n').map_or(0, |end| end + 1),
                &savings::line(option, saving),
            );
            summary.json["totals"]["remaining_saving"] = json!({"option": savings::flag(option), "saving": saving});
        }
        if let Some(directory) = &compression.debug_directory {
            let (count, bytes) = directory.totals();
            let verb = if self.output_options.dry_run { "would be kept" } else { "kept" };
            summary.text +=
                &line_about(&directory.path, &format!("{} {verb}, {}", counted(count, "debug file"), size(bytes)));
            summary.json["totals"]["debug_files"] = json!({"count": count, "size": bytes});
        }
        Ok(summary)
    }

    fn prune_each(
        &self,
        directory: &Path,
        gpus: &[Gpu],
        delete_files: bool,
        failures: &mut Failures,
    ) -> Result<Summary> {
        let mut refusals = Vec::new();
        let copies = self.run("pruning", failures, |request| {
            prune_each(request, directory, gpus, delete_files, |refusal| refusals.push(refusal))
        });
        let (mut text, mut rows) = (String::new(), Vec::new());
        for PrunedCopy { gpu, output, pruned } in failures.note(copies).unwrap_or_default() {
            let mut summary = self.summary_of_pruning(pruned, failures);
            text += &line_about(&output, &format!("the copy for {gpu}"));
            text.extend(summary.text.lines().map(|line| format!("  {line}\n")));
            summary.json["gpu"] = gpu.to_string().into();
            summary.json["output"] = output.to_string_lossy().into();
            rows.push(summary.json);
        }
        refusals.into_iter().for_each(|refusal| failures.add(refusal));
        Ok(Summary { text, json: json!({"copies": rows}) })
    }

    fn summary_of_pruning(&self, pruned: PruneResult, failures: &mut Failures) -> Summary {
        prune_findings::warnings(&pruned.findings).for_each(|warning| failures.warn(warning));
        let mut summary = self.summary(pruned.reports, "pruned", failures);
        summary.text.insert_str(0, &prune_findings::remaining_data(&pruned.findings));
        summary
    }

    fn run<T>(
        &self,
        doing: &'static str,
        failures: &mut Failures,
        job: impl FnOnce(&RewriteRequest) -> Result<T>,
    ) -> Result<T> {
        let since_1970 = source_date_epoch()?.map(|seconds| Duration::from_secs(seconds.try_into().unwrap_or(0)));
        let tree = Tree::collect_excluding(&self.paths.paths, &self.exclusions.patterns, |error| failures.add(error))?;
        let bar = self.output_options.style.bar(tree.total_bytes(), doing);
        job(&RewriteRequest {
            tree: &tree,
            output: self.output_options.output.as_deref(),
            dry_run: self.output_options.dry_run,
            latest_time: since_1970.and_then(|duration| SystemTime::UNIX_EPOCH.checked_add(duration)),
            wheels: WheelOptions { may_grow: self.allow_larger_download, smallest: false },
            downloads: None,
            progress: &|bytes| bar.inc(bytes),
        })
    }

    fn summary(&self, reports: Vec<FileReport>, done: &'static str, failures: &mut Failures) -> Summary {
        summary::of(reports, self.wording(done), LoadCosts::default(), None, failures)
    }

    fn wording(&self, done: &'static str) -> Wording {
        Wording { done, dry_run: self.output_options.dry_run, verbose: self.output_options.verbose }
    }
}

/// Does what `fatlink compress PATHS` does.
pub fn compress_in_place(
    paths: Vec<PathBuf>,
    options: CompressOptions,
    settings: &Settings,
    style: ReportStyle,
    failures: &mut Failures,
) -> Result<Summary> {
    RewriteOptions {
        paths: InputPaths { paths },
        exclusions: Exclusions::default(),
        output_options: OutputOptions { style, ..OutputOptions::default() },
        allow_larger_download: false,
    }
    .compress(&options.resolve(settings, false), failures)
}
