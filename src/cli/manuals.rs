//! Manual pages and shell completions, made from the definitions of the commands.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap_complete::Shell;

use crate::io::{AtPath, Output};

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "share/bash-completion/completions/fatlink"),
    (Shell::Zsh, "share/zsh/site-functions/_fatlink"),
    (Shell::Fish, "share/fish/vendor_completions.d/fatlink.fish"),
];

/// Writes them where `man` and the shells look below `prefix`.
pub fn install(command: clap::Command, prefix: &Path) -> Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    for page in command.get_subcommands().chain([&command]) {
        let manual = clap_mangen::Man::new(page.clone()).source(concat!("fatlink ", env!("CARGO_PKG_VERSION")));
        let mut text = Vec::new();
        manual.render(&mut text)?;
        write(&prefix.join("share/man/man1").join(manual.get_filename()), &text)?;
    }
    for (shell, place) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "fatlink", &mut script);
        write(&prefix.join(place), &script)?;
    }
    Ok(())
}

fn write(path: &Path, text: &[u8]) -> Result<()> {
    fs::create_dir_all(path.with_file_name("")).at(path)?;
    Output::write_whole(path, text)
}
