//! `fatlink run` runs a build with fatlink as its bundler and linker.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::json;

use super::report::BuildReport;
use crate::cli::log::{self, RUN_LOG};
use crate::cli::report::{ReportStyle, Summary};
use crate::io::{AtPath, Input, ScratchDir};
use crate::settings::{RUN_DIR, Settings};
use crate::sys::conventions::{SPARE_TEMPORARY_DIRECTORIES, cache_directory};
use crate::toolchain::preload::{self, Preload, UNWATCHED_LIST};
use crate::toolchain::process::{end_like, run_relaying_signals};
use crate::toolchain::shim::{self, Assignment, Shim};

/// The files of one run: its log, the preloaded library, and a shim for compilers that cannot load that.
struct RunDirectory {
    path: PathBuf,
    preload: Result<Preload>,
    _removed_at_the_end: ScratchDir,
}

pub fn run(
    command: &[OsString],
    chosen_shim: Option<&Path>,
    style: ReportStyle,
    settings: &Settings,
) -> Result<ExitCode> {
    // Builds change directory, so they need the log's absolute path.
    let users_log = settings.log.as_deref().map(|log| path::absolute(log).at(log)).transpose()?;
    let chosen_shim = chosen_shim.map(Shim::create).transpose()?;
    let directory = RunDirectory::in_first_usable_place(chosen_shim.as_ref(), users_log.as_deref())?;

    let mut variables = vec![(RUN_DIR, OsString::from(&directory.path))];
    variables.extend(users_log.map(|log| ("FATLINK_LOG", log.into())));
    let started = match &directory.preload {
        Ok(preload) => preload.run(command, &variables),
        Err(_) => {
            let lasting = chosen_shim.or_else(|| Shim::for_compilers(&shim::usual_directory()?).ok());
            let shim = lasting.map_or_else(|| Shim::for_compilers(&directory.path.join("shim")), Ok)?;
            variables.extend(shim.variables_for_compilers(settings)?.iter().map(Assignment::resolve));
            run_relaying_signals(Command::new(&command[0]).args(&command[1..]).envs(variables))
        }
    };
    let status = match started {
        Ok(status) => status,
        Err(error) => return Ok(report_failure_to_start(command[0].as_ref(), error)),
    };

    // From here on, nothing may change the build's own status.
    let _ = style.report_to(io::stderr(), |failures| {
        Ok(directory.report(settings).unwrap_or_else(|error| {
            failures.warn(format!("{error:#}"));
            Summary { text: String::new(), json: json!({}) }
        }))
    });
    drop(directory);
    Ok(end_like(status))
}

impl RunDirectory {
    /// Tries several directories, since build farms give their builds no home and some forbid running code from `/tmp`.
    fn in_first_usable_place(shim: Option<&Shim>, users_log: Option<&Path>) -> Result<Self> {
        let places = [env::temp_dir()].into_iter().chain(SPARE_TEMPORARY_DIRECTORIES.iter().map(PathBuf::from));
        let places = places.chain(cache_directory()).chain([".".into()]);
        let mut without_library = None;
        for directory in places.filter_map(|parent| Self::create(&parent, shim, users_log).ok()) {
            if directory.preload.is_ok() || !Preload::IS_POSSIBLE {
                return Ok(directory);
            }
            without_library.get_or_insert(directory);
        }
        without_library.context("no directory can be written to; name one in TMPDIR")
    }

    fn create(parent: &Path, chosen_shim: Option<&Shim>, users_log: Option<&Path>) -> Result<Self> {
        let scratch = ScratchDir::new_in(parent)?;
        let path = path::absolute(scratch.path())?;
        for name in [RUN_LOG, UNWATCHED_LIST] {
            fs::write(path.join(name), "")?;
        }
        let shim = match chosen_shim {
            Some(shim) => shim.directory.clone(),
            None if !Preload::IS_POSSIBLE => PathBuf::new(),
            None => Shim::for_compilers(&path.join("shim"))?.directory,
        };
        Ok(Self { preload: Preload::install(&path, &shim, users_log), path, _removed_at_the_end: scratch })
    }

    fn report(&self, settings: &Settings) -> Result<Summary> {
        let lines =
            Input::open(&self.path.join(RUN_LOG)).context("there is no report, and calls may have been missed")?;
        if let Some(outer_run) = &settings.run_directory {
            log::add_to_run(outer_run, &lines);
        }
        let mut report = BuildReport::of(&log::parse(&lines));
        report.unwatched_programs = preload::unwatched_programs(&self.path);
        report.why_not_preloaded = self.preload.as_ref().err().map(|error| match Preload::IS_POSSIBLE {
            true => {
                format!("no directory could hold a library to load ({error:#}); set TMPDIR, or use `fatlink divert`")
            }
            false => format!("{error:#}; `fatlink divert` reaches them"),
        });
        Ok(Summary { text: report.to_string(), json: report.json() })
    }
}

/// Returns the status that a shell, or `env`, would.
fn report_failure_to_start(program: &Path, error: io::Error) -> ExitCode {
    let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
    if let Err(error) = Err::<(), _>(error).at(program) {
        let _ = writeln!(io::stderr(), "fatlink: error: cannot run {error:#}");
    }
    ExitCode::from(status)
}
