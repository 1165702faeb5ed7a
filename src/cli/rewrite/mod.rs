//! The commands that rewrite built files.

mod summary;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::arguments::{Paths, Releases};
use super::progress::bytes_bar;
use super::report::{Failures, printable};
use crate::formats::container::Effort;
use crate::formats::gpu::Gpu;
use crate::jobs::compress::{Compression, compress};
use crate::jobs::decompress::decompress;
use crate::jobs::prune::prune;
use crate::jobs::rewrite::Request;
use crate::settings::Settings;
use crate::tree::Tree;

#[derive(clap::Subcommand)]
pub enum Command {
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
        let effort = Effort { smallest: smallest || settings.smallest, for_download };
        Compression { effort, wrap, runtimes: releases.or(settings) }
    }
}

impl Command {
    pub fn run(self, settings: &Settings) -> Result<ExitCode> {
        let (target, done, reports) = match self {
            Self::Compress { target, options } => {
                let reports = target.run("compressing", |request| compress(request, &options.or(settings)))?;
                (target, "compressed", reports)
            }
            Self::Decompress { target } => {
                let reports = target.run("decompressing", decompress)?;
                (target, "decompressed", reports)
            }
            Self::Prune { target, keep } => {
                let pruned = target.run("pruning", |request| prune(request, &keep))?;
                for gpu in pruned.unserved.iter().map(printable) {
                    let _ = writeln!(io::stderr(), "fatlink: warning: none of the files has code that runs on {gpu}");
                }
                (target, "pruned", pruned.reports)
            }
        };
        let mut failures = Failures::default();
        let printed = summary::print(reports, done, target.dry_run, &mut failures);
        failures.exit_code(printed)
    }
}

impl Target {
    fn run<T>(&self, doing: &'static str, job: impl FnOnce(&Request) -> Result<T>) -> Result<T> {
        let tree = Tree::collect(&self.paths.paths)?;
        let bar = bytes_bar(tree.total_bytes(), doing);
        let progress = &|bytes| bar.inc(bytes);
        job(&Request { tree: &tree, output: self.output.as_deref(), dry_run: self.dry_run, progress })
    }
}

/// Does what `fatlink compress PATHS` does, and prints what it prints.
pub fn compress_in_place(paths: Vec<PathBuf>, options: CompressOptions, settings: &Settings) -> Result<ExitCode> {
    let target = Target { paths: Paths { paths }, output: None, dry_run: false };
    Command::Compress { target, options }.run(settings)
}
