//! fatlink's own commands.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use super::{build, inspect, manuals, pack, rewrite, setup};
use crate::settings::{Settings, VARIABLES};

const TOOL_ROLES: &str = "\
`fatlink bundler ...` is clang-offload-bundler, and so is a link to fatlink with that name.

`fatlink ld ...` is the linker, and so is a link named ld, ld.lld, ld.bfd, ld.gold or ld.mold.";

#[derive(Parser)]
#[command(name = "fatlink", version, about, arg_required_else_help = true)]
#[command(after_help = TOOL_ROLES, after_long_help = format!("{TOOL_ROLES}\n\n{}", environment_help()))]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Link kernel objects into one compressed fat binary
    ///
    /// The objects are grouped by GPU target, and each group becomes one code object in the bundle.
    Build(build::BuildCommand),
    #[command(flatten)]
    Setup(setup::SetupCommand),
    #[command(flatten)]
    Inspect(inspect::InspectCommand),
    #[command(flatten)]
    Rewrite(rewrite::RewriteCommand),
    #[command(flatten)]
    Pack(pack::PackCommand),
    /// Install manual pages and shell completions
    Manuals {
        /// They go below PREFIX/share, as in /usr/local or ~/.local
        prefix: PathBuf,
    },
}

pub fn is_command(arg: &OsStr) -> bool {
    arg.to_str().is_some_and(Command::has_subcommand)
}

pub fn run(args: &[OsString], settings: &Settings) -> Result<ExitCode> {
    let args = std::iter::once(OsStr::new("fatlink")).chain(args.iter().map(OsString::as_os_str));
    let CommandLine { command } = CommandLine::parse_from(args);
    if !matches!(command, Command::Setup(setup::SetupCommand::Doctor { .. })) {
        settings.ensure_valid()?;
    }
    match command {
        Command::Build(command) => command.run(settings),
        Command::Setup(command) => command.run(settings),
        Command::Inspect(command) => command.run(settings),
        Command::Rewrite(command) => command.run(settings),
        Command::Pack(command) => command.run(settings),
        Command::Manuals { prefix } => manuals::install(CommandLine::command(), &prefix).map(|()| ExitCode::SUCCESS),
    }
}

fn environment_help() -> String {
    let lines = VARIABLES.iter().map(|variable| format!("  {}\n          {}\n\n", variable.name, variable.help));
    format!("Environment:\n{}", lines.collect::<String>())
}
