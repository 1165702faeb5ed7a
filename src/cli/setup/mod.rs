//! The commands that put fatlink into a build.

mod code_objects;
mod doctor;
mod report;
mod run;
mod run_directory;
mod uncompressed;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::log::RUN_LOG;
use super::report::{ReportStyle, Summary};
use crate::io::quoted;
use crate::settings::{RUN_DIR, Settings};
use crate::sys::conventions::shell_assignment;
use crate::toolchain::divert::{self, DiversionState};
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
    /// Put fatlink in place of the bundler and ld.lld in a toolchain's directory, and keep the real ones beside it
    Divert {
        /// The directory that holds them, such as /opt/rocm/llvm/bin
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        /// Give the real tools their names back
        #[arg(long)]
        undo: bool,
        #[command(flatten)]
        style: ReportStyle,
    },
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
            Self::Divert { directory, undo, style } => style.report(|_| divert(&directory, undo)),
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

fn divert(directory: &Path, undo: bool) -> Result<Summary> {
    let (mut text, mut rows) = (String::new(), Vec::new());
    for (names, found) in if undo { divert::undo(directory) } else { divert::divert(directory) }? {
        let outcome = match (found, undo) {
            (DiversionState::Absent, _) => "is not installed".to_owned(),
            (DiversionState::LeadsToFatlink, _) => {
                "leads to fatlink, with no real tool beside it, and was left alone".to_owned()
            }
            (_, false) => format!("is fatlink; the real tool is {}", quoted(&names.kept)),
            (DiversionState::Real, true) => "was not diverted".to_owned(),
            (DiversionState::Diverted, true) => "is the real tool again".to_owned(),
            (DiversionState::Upgraded, true) => "had been replaced, and stays; the older tool was removed".to_owned(),
        };
        text += &format!("{} {outcome}\n", quoted(&names.tool));
        rows.push(json!({"tool": names.tool.to_string_lossy(), "outcome": outcome}));
    }
    Ok(Summary { text, json: json!({"tools": rows}) })
}
