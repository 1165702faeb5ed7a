//! The commands that put fatlink into a build.

mod code_objects;
mod doctor;
mod install;
mod report;
mod run;
mod run_directory;
mod uncompressed;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use super::log::RUN_LOG;
use super::report::ReportStyle;
use crate::settings::{RUN_DIR, Settings};
use crate::sys::conventions::shell_assignment;
use crate::toolchain::preload::Preload;
use crate::toolchain::shim::{self, Assignment, Shim};

#[derive(clap::Subcommand)]
pub enum SetupCommand {
    /// Run a build with fatlink as its bundler and linker, and report what fatlink did
    Run {
        /// Keep a shim here, for compilers that cannot load a library, such as static ones
        #[arg(long, value_name = "DIR")]
        shim: Option<PathBuf>,
        #[command(flatten)]
        style: ReportStyle,
        /// The build command and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
        command: Vec<OsString>,
    },
    /// Make a directory of tool names and CMake files, and print the shell lines that activate it
    Shim {
        /// The directory to make or renew
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Put fatlink in place of the bundler and the linkers in a directory, and keep the real ones beside it
    Divert(install::DivertCommand),
    /// Put fatlink into a Bazel workspace, for sandboxed builds and remote execution
    Bazel(install::BazelCommand),
    /// Show which real tools calls would be forwarded to, and why
    Doctor {
        #[command(flatten)]
        style: ReportStyle,
    },
}

impl SetupCommand {
    pub fn run(self, settings: &Settings) -> Result<ExitCode> {
        match self {
            Self::Run { shim, style, command } => run::run(&command, shim.as_deref(), style, settings),
            Self::Shim { directory } => print_shim(&directory, settings),
            Self::Divert(command) => command.run(),
            Self::Bazel(command) => command.run(),
            Self::Doctor { style } => style.report(|failures| doctor::run(settings, failures)),
        }
    }
}

fn print_shim(directory: &Path, settings: &Settings) -> Result<ExitCode> {
    let shim = Shim::create(directory)?;
    let mut assignments = shim.variables_for_compilers(settings)?;
    assignments.extend(shim.variables_for_scripts());
    // Tensile prefers an installed ROCm to PATH, so only the preloaded library reaches its calls. Within a run, the
    // run's own library is loaded already, and must stay so that the run goes on seeing the calls.
    let is_in_a_run = settings.run_directory.as_ref().is_some_and(|run| run.join(RUN_LOG).exists());
    if shim::rocm_outranks_path() && !is_in_a_run {
        let log = settings.log.as_deref().map(std::path::absolute).transpose()?;
        match Preload::install(&shim.directory, &shim.directory, log.as_deref()) {
            Ok(preload) => assignments.extend([
                Assignment::Prepend("LD_PRELOAD", preload.library.into()),
                Assignment::Set(RUN_DIR, shim.directory.into()),
            ]),
            Err(error) => writeln!(
                io::stdout(),
                "# Tensile will prefer ROCm's own tools; use `fatlink {}`. {:?}",
                if Preload::IS_POSSIBLE { "run" } else { "divert" },
                format!("{error:#}")
            )?,
        }
    }

    let mut lines = Vec::new();
    for assignment in assignments {
        lines.extend(match assignment {
            Assignment::Set(name, value) => shell_assignment(name, &value, false),
            Assignment::Prepend(name, first) => shell_assignment(name, &first, true),
        });
        lines.push(b'\n');
    }
    io::stdout().write_all(&lines)?;
    Ok(ExitCode::SUCCESS)
}
