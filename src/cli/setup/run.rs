//! `fatlink run`.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path};
use std::process::{Command, ExitCode};

use anyhow::Result;

use super::report::Report;
use crate::cli::stand_in;
use crate::io::{AtPath, Input, ScratchDir};
use crate::settings::Settings;
use crate::toolchain::process::{end_like, run_relaying_signals};
use crate::toolchain::shim::{self, Shim};

pub fn run(
    command: &[OsString],
    directory: Option<&Path>,
    redirect_rocm: bool,
    settings: &Settings,
) -> Result<ExitCode> {
    let scratch = ScratchDir::new()?;
    let private = path::absolute(scratch.path())?;
    let environment_in = |directory: &Path| {
        Shim::create(directory).and_then(|shim| Ok((shim.environment(redirect_rocm, settings)?, shim)))
    };
    let (environment, shim) = match directory {
        Some(directory) => environment_in(directory)?,
        None => match shim::usual_directory().map(|usual| environment_in(&usual)) {
            Some(Ok(environment)) => environment,
            // Build farms give their builds no home to write in.
            _ => environment_in(&private.join("shim"))?,
        },
    };

    // A log of our own holds this build's calls and no others.
    let log = private.join("log");
    std::fs::write(&log, "").at(&log)?;
    let mut build = Command::new(&command[0]);
    build.args(&command[1..]).envs(environment.iter().map(shim::Setting::resolve)).env("FATLINK_LOG", &log);
    let status = match run_relaying_signals(&mut build) {
        Ok(status) => status,
        Err(error) => return Ok(report_failure_to_start(command[0].as_ref(), error)),
    };

    shim.finish_installs()?;

    // From here on, nothing may change the build's own status.
    let mut stderr = io::stderr();
    let reported = Input::open(&log).and_then(|lines| {
        let _ = write!(stderr, "{}", Report::of(&lines));
        settings.log.as_deref().map_or(Ok(()), |users_log| stand_in::append(users_log, &lines).at(users_log))
    });
    if let Err(error) = reported {
        let _ = writeln!(stderr, "fatlink: warning: {error:#}");
    }
    drop(scratch);
    Ok(end_like(status))
}

/// With the statuses of a shell, and of `env`.
fn report_failure_to_start(program: &Path, error: io::Error) -> ExitCode {
    let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
    if let Err(error) = Err::<(), _>(error).at(program) {
        let _ = writeln!(io::stderr(), "fatlink: error: cannot run {error:#}");
    }
    ExitCode::from(status)
}
