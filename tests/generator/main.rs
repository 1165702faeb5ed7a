//! Writes synthetic Tensile-like kernel objects, for the demo and the benchmarks.

#[path = "mod.rs"]
mod kernels;

use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;

use kernels::{GFX90A, GFX942, GFX1030, Library};

/// Writes kernel objects that are shaped like Tensile's. They link and load, but compute nothing.
#[derive(Parser)]
struct Arguments {
    /// The folder to fill; it is created if need be
    folder: PathBuf,
    /// How many objects to write
    count: usize,
    #[arg(long, default_value = "gfx90a", value_parser = ["gfx90a", "gfx942", "gfx1030"])]
    gpu: String,
    /// Another seed gives another library
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Write objects of about 1 kB, for runs where only their number matters
    #[arg(long)]
    tiny: bool,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let known = [GFX90A, GFX942, GFX1030];
    let gpu = known.into_iter().find(|gpu| gpu.name == arguments.gpu);
    let mut library = Library::new(gpu.context("unknown GPU")?, arguments.seed);
    library.tiny = arguments.tiny;
    library
        .write(&arguments.folder, 0..arguments.count)
        .with_context(|| format!("cannot write to {}", arguments.folder.display()))?;
    Ok(())
}
