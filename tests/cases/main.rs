//! Runs each script in the folders beside this file as one test. `prelude` says what a script starts with.

use std::path::Path;
use std::process::{Command, Stdio};

use libtest_mimic::{Arguments, Failed, Trial};

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let files = walkdir::WalkDir::new(&root).min_depth(2).max_depth(2).sort_by_file_name().into_iter();
    // A file with an extension is material for the scripts beside it.
    let scripts = files.map(|file| file.unwrap().into_path()).filter(|path| path.extension().is_none());
    let trials = scripts.map(|script| {
        let name = script.strip_prefix(&root).unwrap().display().to_string();
        // These need Wine and MinGW, and run with `--ignored`.
        let needs_wine = script.starts_with(root.join("windows"));
        Trial::test(name, move || run(&script)).with_ignored_flag(needs_wine)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

fn run(script: &Path) -> Result<(), Failed> {
    let mut shell = Command::new("bash");
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let steers_a_tool = ["FATLINK_", "OFFLOAD_BUNDLER_", "ROCM_"].iter().any(|prefix| text.starts_with(prefix));
        if steers_a_tool && text != "FATLINK_REFERENCES" || text.ends_with("MAKEFLAGS") {
            shell.env_remove(name);
        }
    }
    let output = shell.arg(script).env("FATLINK", env!("CARGO_BIN_EXE_fatlink")).stdin(Stdio::null()).output()?;
    let printed = [output.stdout, output.stderr].concat();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&printed).into()) }
}
