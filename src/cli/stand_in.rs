//! What both tool roles share: `FATLINK_MODE`, forwarding to the real tool, and `FATLINK_LOG`.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::settings::{Mode, Settings};
use crate::toolchain::process::{end_like, shell_status};
use crate::toolchain::{Caller, RealTool, Wanted, response_files};

/// What came of trying a call ourselves.
pub enum Attempt {
    Done {
        input_bytes: u64,
        output_bytes: u64,
    },
    /// Nothing was read from a pipe or written, and the real tool is needed for this reason.
    Forward(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    Bundler,
    Linker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    Native,
    Forward,
}

/// One line of `FATLINK_LOG`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub tool: Tool,
    pub route: Route,
    /// Why the call was forwarded.
    pub reason: Option<String>,
    pub real_tool: Option<String>,
    /// A link's output file.
    pub output: Option<String>,
    /// For a host link, the output's size before it was compressed.
    pub input_bytes: Option<u64>,
    pub output_bytes: Option<u64>,
    /// Of `ld -r`.
    pub batches: usize,
    pub seconds: f64,
    /// As a shell shows it.
    pub status: u8,
    /// Our own message, when we failed the call.
    pub error: Option<String>,
}

/// One call to a tool that we stand in for.
pub struct StandIn<'a> {
    pub settings: &'a Settings,
    pub record: Record,
}

/// Serves a call to the bundler: by `native` if the mode allows and it can, else by the real one.
pub fn bundler(args: &[OsString], settings: &Settings, native: impl FnOnce() -> Result<Attempt>) -> Result<ExitCode> {
    serve(Tool::Bundler, settings, |call| match call.attempt(native)? {
        None => Ok(ExitStatus::default()),
        Some(reason) => {
            let real = call.real_tool(&Wanted::bundler(settings), &Caller::of_this_process(), reason)?;
            call.hand_over(&real, args)
        }
    })
}

/// Does `work`, logs it however it ends, and then ends as the real tool did, if one ran.
pub fn serve(
    tool: Tool,
    settings: &Settings,
    work: impl FnOnce(&mut StandIn) -> Result<ExitStatus>,
) -> Result<ExitCode> {
    let started = Instant::now();
    let record = Record {
        tool,
        route: Route::Native,
        reason: None,
        real_tool: None,
        output: None,
        input_bytes: None,
        output_bytes: None,
        batches: 0,
        seconds: 0.0,
        status: 1,
        error: None,
    };
    let mut call = StandIn { settings, record };
    let result = work(&mut call);

    if let Some(log) = &settings.log {
        let mut record = call.record;
        record.seconds = started.elapsed().as_micros() as f64 / 1e6;
        match &result {
            Ok(status) => record.status = shell_status(*status),
            Err(error) => record.error = Some(format!("{error:#}")),
        }
        // A log that cannot be written must not fail the build, and Tensile takes even a warning for a failure.
        let _ = serde_json::to_string(&record).map(|line| append(log, (line + "\n").as_bytes()));
    }
    result.map(end_like)
}

/// Adds whole lines to a log that other processes are adding to.
pub fn append(log: &Path, lines: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().append(true).create(true).open(log)?;
    // One appending write is enough on a local disk, but not on NFS.
    let _ = file.lock();
    file.write_all(lines)
}

/// `given`, unless reading its response files used them up.
pub fn forwardable<'a>(given: &'a [OsString], expanded: &'a [OsString]) -> &'a [OsString] {
    if given.iter().any(|word| response_files::is_pipe(word)) { expanded } else { given }
}

impl StandIn<'_> {
    /// Tries `native` unless the mode forbids it. Gives the reason to forward, or `None` when the call is done.
    pub fn attempt(&mut self, native: impl FnOnce() -> Result<Attempt>) -> Result<Option<String>> {
        if self.settings.mode == Mode::Forward {
            return Ok(Some("FATLINK_MODE=forward".to_owned()));
        }
        match native()? {
            Attempt::Forward(reason) => Ok(Some(reason)),
            Attempt::Done { input_bytes, output_bytes } => {
                self.note_sizes(input_bytes, output_bytes);
                Ok(None)
            }
        }
    }

    pub fn note_sizes(&mut self, before: u64, after: u64) {
        (self.record.input_bytes, self.record.output_bytes) = (Some(before), Some(after));
    }

    /// The tool to forward to, or an error that says why it is needed and how to name it.
    pub fn real_tool(&mut self, wanted: &Wanted, caller: &Caller, reason: String) -> Result<RealTool> {
        let needed = format!("the real {} is needed ({reason})", wanted.name.display());
        (self.record.route, self.record.reason) = (Route::Forward, Some(reason));
        ensure!(self.settings.mode != Mode::Native, "{needed}, but FATLINK_MODE=native forbids starting it");
        let tool = wanted.find(caller).context(needed)?;
        self.record.real_tool = Some(tool.path.to_string_lossy().into_owned());
        Ok(tool)
    }

    /// Leaves the rest of the call to `tool`, which takes over this very process unless a log is to be written.
    pub fn hand_over(&self, tool: &RealTool, args: &[OsString]) -> Result<ExitStatus> {
        if self.settings.log.is_some() { tool.run(args) } else { Err(tool.exec(args)) }
    }
}
