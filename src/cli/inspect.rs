//! The commands that look inside built files.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};

use super::arguments::{Paths, Releases};
use super::list;
use super::report::{Failures, counted, nothing_found, printable};
use crate::cli::progress::{bytes_bar, size};
use crate::formats::gpu::Gpu;
use crate::io::quoted;
use crate::jobs;
use crate::jobs::runtimes::Runtimes;
use crate::settings::Settings;
use crate::tree::{Provisional, Tree};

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
}

impl Command {
    pub fn run(self, settings: &Settings) -> Result<ExitCode> {
        let mut failures = Failures::default();
        let printed = match self {
            Self::List { paths, json: true, .. } => list::json(&paths.paths, &mut failures),
            Self::List { paths, totals, .. } => list::text(&paths.paths, totals, &mut failures),
            Self::Extract { path, output, gpu } => extract(path, &output, &gpu, &mut failures),
            Self::Verify { paths, releases } => verify(&paths.paths, &releases.or(settings), &mut failures),
        };
        failures.exit_code(printed)
    }
}

fn extract(path: PathBuf, output: &Path, gpus: &[Gpu], failures: &mut Failures) -> Result<()> {
    let tree = Tree::collect(std::slice::from_ref(&path))?;
    let bar = bytes_bar(tree.total_bytes(), "extracting");
    // Dropping this removes the new directories that a failure has left empty.
    let made = Provisional::default();
    let results = tree.map(&|bytes| bar.inc(bytes), |file, progress| {
        jobs::extract::extract(file, &output.join(tree.relative(&file.names[0])), gpus, &made, progress)
    });
    drop(bar);

    let (mut files, mut bytes, mut targets) = (0, 0, BTreeSet::new());
    for extracted in results.into_iter().filter_map(|result| failures.note(result)) {
        files += extracted.files;
        bytes += extracted.bytes;
        targets.extend(extracted.targets);
    }
    if files == 0 && !targets.is_empty() {
        let asked = gpus.iter().map(Gpu::to_string).collect::<Vec<_>>().join(" or ");
        bail!("{}: no code for {asked}; it has {}", quoted(&path), Vec::from_iter(targets).join(", "));
    }
    match files {
        0 if failures.count == 0 => {
            let nothing = tree.files.first().map_or_else(|| "no device code".to_owned(), nothing_found);
            writeln!(io::stdout(), "{}: {nothing}", printable(path.display()))
        }
        _ => writeln!(
            io::stdout(),
            "{} written to {}, {}",
            counted(files, "file"),
            printable(output.display()),
            size(bytes)
        ),
    }?;
    Ok(())
}

fn verify(paths: &[PathBuf], runtimes: &Runtimes, failures: &mut Failures) -> Result<()> {
    let tree = Tree::collect(paths)?;
    let bar = bytes_bar(tree.total_bytes(), "verifying");
    let results = tree.map(&|bytes| bar.inc(bytes), |file, progress| jobs::verify::verify(file, runtimes, progress));
    drop(bar);

    let (mut files, mut checked) = (0, 0);
    for (file, result) in tree.files.iter().zip(results) {
        let Some(verdict) = failures.note(result).flatten() else { continue };
        files += 1;
        checked += verdict.checked;
        for fault in verdict.faults {
            failures.note::<()>(Err(anyhow!("{}: {fault}", quoted(file.path()))));
        }
    }
    let found = if failures.count == 0 { "no faults".to_owned() } else { counted(failures.count, "fault") };
    Ok(writeln!(io::stdout(), "{} in {} checked: {found}", counted(checked, "code object"), counted(files, "file"))?)
}
