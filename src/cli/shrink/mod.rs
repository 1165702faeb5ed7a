//! The commands that look inside built files and rewrite them.

mod inspect;
mod list;
mod rewrite;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::formats::gpu::Gpu;
use crate::formats::runtime::Release;
use crate::jobs::shrink::{Change, Compression, Runtimes, TreeFile};
use crate::settings::Settings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the device code in files and directories, and each GPU's share of it; or the files in an archive
    List {
        #[command(flatten)]
        paths: Paths,
        /// Print an array with one object for each entry
        #[arg(long)]
        json: bool,
        /// Print only the totals
        #[arg(long, conflicts_with = "json")]
        totals: bool,
    },
    /// Write each code object to a file of its own
    Extract {
        /// A file with device code, or a directory of them
        path: PathBuf,
        /// The directory to write to
        #[arg(short, long, value_name = "DIR")]
        output: PathBuf,
        /// Only the code for these targets, as `list` shows them
        #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
        gpu: Vec<Gpu>,
    },
    /// Check that device code is sound, and that its runtime can load it
    Verify {
        #[command(flatten)]
        paths: Paths,
        #[command(flatten)]
        releases: Releases,
    },
    /// Compress the device code in libraries, programs, objects and bundles
    Compress {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        options: CompressOptions,
    },
    /// Turn compressed bundles, objects and static archives back into plain ones
    Decompress {
        #[command(flatten)]
        target: Target,
    },
    /// Drop the code of other GPUs, and their files from a Tensile library directory
    Prune {
        #[command(flatten)]
        target: Target,
        /// The GPUs to keep, such as gfx90a,gfx1100 or gfx90a:xnack-
        #[arg(long, required = true, value_name = "NAME,...", value_delimiter = ',')]
        keep: Vec<Gpu>,
    },
}

#[derive(Args)]
pub struct Paths {
    /// Files with device code, or directories of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Target {
    #[command(flatten)]
    paths: Paths,
    /// Write a complete copy here instead of rewriting in place
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Show what would happen, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct CompressOptions {
    /// Spend time for size, drop local symbols, and redo what is already compressed [env: FATLINK_SMALLEST]
    #[arg(long)]
    smallest: bool,
    /// Leave the result in a form that a tarball or wheel compresses better
    #[arg(long)]
    for_download: bool,
    /// Compress bare code objects outside Tensile directories too. They are then no longer ELF files
    #[arg(long)]
    wrap: bool,
    #[command(flatten)]
    releases: Releases,
}

impl CompressOptions {
    fn or(self, settings: &Settings) -> Compression {
        let Self { smallest, for_download, wrap, releases } = self;
        Compression { smallest: smallest || settings.smallest, for_download, wrap, runtimes: releases.or(settings) }
    }
}

#[derive(Args)]
pub struct Releases {
    /// The oldest ROCm release that must load the files, where they cannot tell [env: FATLINK_ROCM]
    #[arg(long, value_name = "VERSION")]
    rocm: Option<Release>,
    /// The same for Intel's SYCL runtime, as in 2025.3 [env: FATLINK_ONEAPI]
    #[arg(long, value_name = "VERSION")]
    oneapi: Option<Release>,
}

impl Releases {
    fn or(self, settings: &Settings) -> Runtimes {
        Runtimes { rocm: self.rocm.or(settings.rocm), oneapi: self.oneapi.or(settings.oneapi), linked: Vec::new() }
    }
}

impl Command {
    pub fn run(self, settings: &Settings) -> Result<ExitCode> {
        let mut failures = Failures::default();
        let printed = match self {
            Self::List { paths, json: true, .. } => list::json(&paths.paths, &mut failures),
            Self::List { paths, totals, .. } => list::text(&paths.paths, totals, &mut failures),
            Self::Extract { path, output, gpu } => inspect::extract(path, &output, &gpu, &mut failures),
            Self::Verify { paths, releases } => inspect::verify(&paths.paths, &releases.or(settings), &mut failures),
            Self::Compress { target, options } => {
                rewrite::run(Change::Compress(&options.or(settings)), &target, &mut failures)
            }
            Self::Decompress { target } => rewrite::run(Change::Decompress, &target, &mut failures),
            Self::Prune { target, keep } => rewrite::run(Change::Prune(&keep), &target, &mut failures),
        };
        failures.exit_code(printed)
    }
}

/// Does what `fatlink compress PATHS` does, and prints what it prints.
pub fn compress_in_place(paths: Vec<PathBuf>, options: CompressOptions, settings: &Settings) -> Result<ExitCode> {
    let target = Target { paths: Paths { paths }, output: None, dry_run: false };
    Command::Compress { target, options }.run(settings)
}

/// One file's failure is printed and counted, and the others still get their turn.
#[derive(Default)]
struct Failures {
    count: usize,
}

impl Failures {
    /// A closed pipe is a quiet success only if nothing failed.
    fn exit_code(self, printed: Result<()>) -> Result<ExitCode> {
        match printed {
            Err(error) if self.count == 0 || !error.is::<io::Error>() => Err(error),
            _ => Ok(if self.count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        }
    }

    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        let print = |error: &anyhow::Error| {
            self.count += 1;
            let _ = writeln!(io::stderr(), "fatlink: error: {error:#}");
        };
        result.inspect_err(print).ok()
    }
}

fn nothing_found(source: &TreeFile) -> String {
    crate::jobs::shrink::blind_spot(source)
        .map_or_else(|| "no device code".to_owned(), |reason| format!("skipped: {reason}"))
}

/// Such as `1 file` or `2 files`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// On one line, and with nothing that a terminal would act on.
pub(super) fn printable(text: impl ToString) -> String {
    text.to_string()
        .chars()
        .map(|letter| if letter.is_control() { letter.escape_default().collect() } else { letter.to_string() })
        .collect()
}
