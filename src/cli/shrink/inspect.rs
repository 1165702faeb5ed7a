//! `extract` and `verify`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use super::{Failures, counted, nothing_found, printable};
use crate::cli::progress::{bytes_bar, size};
use crate::formats::gpu::Gpu;
use crate::io::quoted;
use crate::jobs::shrink::{self, Runtimes};
use crate::tree::{Provisional, Tree};

pub fn extract(path: PathBuf, output: &Path, gpus: &[Gpu], failures: &mut Failures) -> Result<()> {
    let sources = Tree::collect(std::slice::from_ref(&path))?;
    let bar = bytes_bar(sources.total_bytes(), "extracting");
    // Dropping this removes the new directories that a failure has left empty.
    let made = Provisional::default();
    let results = sources.map(&|bytes| bar.inc(bytes), |source, progress| {
        shrink::extract::extract(source, &output.join(sources.relative(&source.names[0])), gpus, &made, progress)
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
            let nothing = sources.files.first().map_or_else(|| "no device code".to_owned(), nothing_found);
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

pub fn verify(paths: &[PathBuf], runtimes: &Runtimes, failures: &mut Failures) -> Result<()> {
    let sources = Tree::collect(paths)?;
    let bar = bytes_bar(sources.total_bytes(), "verifying");
    let results =
        sources.map(&|bytes| bar.inc(bytes), |source, progress| shrink::verify::verify(source, runtimes, progress));
    drop(bar);

    let (mut files, mut checked) = (0, 0);
    for (source, result) in sources.files.iter().zip(results) {
        let Some(verdict) = failures.note(result).flatten() else { continue };
        files += 1;
        checked += verdict.checked;
        for fault in verdict.faults {
            failures.note::<()>(Err(anyhow!("{}: {fault}", quoted(source.path()))));
        }
    }
    let found = if failures.count == 0 { "no faults".to_owned() } else { counted(failures.count, "fault") };
    Ok(writeln!(io::stdout(), "{} in {} checked: {found}", counted(checked, "code object"), counted(files, "file"))?)
}
