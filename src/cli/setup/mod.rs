//! The commands that put fatlink into a build.

mod doctor;
mod report;
mod run;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::settings::Settings;
use crate::toolchain::shim::{Setting, Shim};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a build with fatlink as its bundler and linker, and report what fatlink did
    Run {
        /// Keep the shim here [default: below ~/.cache/fatlink]
        #[arg(long, value_name = "DIR")]
        shim: Option<PathBuf>,
        #[command(flatten)]
        rocm: Rocm,
        /// The build command and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
        command: Vec<OsString>,
    },
    /// Make a directory of tool names and CMake files, and print the shell lines that activate it
    Shim {
        /// The directory to make or renew
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        #[command(flatten)]
        rocm: Rocm,
    },
    /// Show which real tools calls would be forwarded to, and why
    Doctor,
}

#[derive(clap::Args)]
pub struct Rocm {
    /// Leave ROCM_PATH as it is. Tensile then prefers the tools of an installed ROCm
    #[arg(long)]
    keep_rocm_path: bool,
}

impl Command {
    pub fn run(self, settings: &Settings) -> Result<ExitCode> {
        match self {
            Self::Run { shim, rocm, command } => run::run(&command, shim.as_deref(), !rocm.keep_rocm_path, settings),
            Self::Shim { directory, rocm } => shim(&directory, !rocm.keep_rocm_path, settings),
            Self::Doctor => doctor::run(settings),
        }
    }
}

fn shim(directory: &Path, redirect_rocm: bool, settings: &Settings) -> Result<ExitCode> {
    let quote = |text: &OsStr| shlex::bytes::try_quote(text.as_bytes()).map(Vec::from);
    let mut lines = Vec::new();
    for setting in Shim::create(directory)?.environment(redirect_rocm, settings)? {
        let (name, value) = match setting {
            Setting::Set(name, value) => (name, quote(&value)?),
            // An empty entry would stand for the current directory.
            Setting::Prepend(name, first) => {
                (name, [quote(&first)?, format!("\"${{{name}:+:${name}}}\"").into()].concat())
            }
        };
        lines.extend([format!("export {name}=").as_bytes(), &value, b"\n"].concat());
    }
    io::stdout().write_all(&lines)?;
    Ok(ExitCode::SUCCESS)
}
