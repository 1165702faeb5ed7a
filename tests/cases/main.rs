//! Runs the shell cases, each as a test of its own: the scripts in the folders beside this file, the cases of the
//! bundler's tables, and the rows of the runtimes' table. All start with `prelude`.

mod bundler_tables;
#[path = "../generator/mod.rs"]
pub mod generator;
mod runtime_table;
#[path = "../suite/support/mod.rs"]
pub mod support;

use std::path::Path;
use std::process::Command;

use libtest_mimic::{Arguments, Failed, Trial};

use crate::support::{FATLINK, Scratch, project};

fn main() {
    let mut trials = Vec::from_iter(scripts().chain(bundler_tables::trials()).chain(runtime_table::trials()));
    // libtest-mimic takes only one filter, so the quick tier passes its list this way.
    if let Ok(filters) = std::env::var("FATLINK_QUICK_TESTS") {
        trials.retain(|trial| filters.lines().any(|filter| trial.name().contains(filter)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn scripts() -> impl Iterator<Item = Trial> {
    let root = project("tests/cases");
    let files = walkdir::WalkDir::new(&root).min_depth(2).max_depth(2).sort_by_file_name().into_iter();
    // A file with an extension is material for the cases beside it.
    let scripts = files.map(|file| file.unwrap().into_path()).filter(|path| path.extension().is_none());
    scripts.map(move |script| {
        let name = script.strip_prefix(&root).unwrap().display().to_string();
        // These need Wine and MinGW, and run with `--ignored`.
        let needs_wine = script.starts_with(root.join("windows"));
        Trial::test(name, move || passes(bash(&Scratch::new()).arg(script))).with_ignored_flag(needs_wine)
    })
}

fn bash(scratch: &Scratch) -> Command {
    let mut bash = scratch.command("bash");
    bash.env("FATLINK", FATLINK);
    bash
}

/// Runs `script` in `scratch`, after the `common.sh` of a folder of `tests/cases`.
fn inline_script(folder: &str, scratch: &Scratch, script: &str) -> Command {
    let common = project("tests/cases").join(Path::new(folder).join("common.sh"));
    let mut bash = bash(scratch);
    bash.env("CASE_DIRECTORY", scratch.root()).arg("-c").arg(format!(". \"$0\"\n{script}")).arg(common);
    bash
}

fn passes(script: &mut Command) -> Result<(), Failed> {
    let output = script.output()?;
    let printed = [output.stdout, output.stderr].concat();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&printed).into()) }
}
