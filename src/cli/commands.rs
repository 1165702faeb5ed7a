//! fatlink's own commands.

use std::ffi::{OsStr, OsString};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use super::{build, pack, setup, shrink};
use crate::settings::{Settings, VARIABLES};

#[derive(Parser)]
#[command(name = "fatlink", version, about, arg_required_else_help = true, after_long_help = environment_help())]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Build(build::Command),
    #[command(flatten)]
    Setup(setup::Command),
    #[command(flatten)]
    Shrink(shrink::Command),
    #[command(flatten)]
    Pack(pack::Command),
}

pub fn is_command(word: &OsStr) -> bool {
    word.to_str().is_some_and(Command::has_subcommand)
}

pub fn run(args: &[OsString], settings: &Settings) -> Result<ExitCode> {
    let args = std::iter::once(OsStr::new("fatlink")).chain(args.iter().map(OsString::as_os_str));
    match Arguments::try_parse_from(args) {
        Err(error) => error.exit(),
        Ok(Arguments { command }) => match command {
            Command::Build(command) => command.run(settings),
            Command::Setup(command) => command.run(settings),
            Command::Shrink(command) => command.run(settings),
            Command::Pack(command) => command.run(settings),
        },
    }
}

fn environment_help() -> String {
    let lines = VARIABLES.iter().map(|variable| format!("  {:<22} {}\n", variable.name, variable.help));
    format!("Environment:\n{}", lines.collect::<String>())
}
