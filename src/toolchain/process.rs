//! Running a program in our place, so that whoever started us cannot tell the difference.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};

use super::{RealTool, response_files};
use crate::io::{AtPath, ScratchDir, quoted};
use crate::sys::process::{call_it, exec, fits_command_line, tie_to_this_process};
pub use crate::sys::process::{end_like, run_relaying_signals, shell_status};

impl RealTool {
    /// Leaves the rest to the tool. Where the system can, it replaces this process, and then only a failure returns.
    pub fn exec(&self, arguments: &[impl AsRef<OsStr>]) -> Result<ExitStatus> {
        self.start(arguments, exec)
    }

    /// Runs the tool on our streams and waits for it.
    pub fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<ExitStatus> {
        self.start(arguments, run_relaying_signals)
    }

    /// Arguments that are too long for the system go through a response file.
    fn start(
        &self,
        arguments: &[impl AsRef<OsStr>],
        start: fn(&mut Command) -> io::Result<ExitStatus>,
    ) -> Result<ExitStatus> {
        let mut command = self.command(arguments);
        if fits_command_line(&command) {
            return start(&mut command).with_context(|| self.cannot_run());
        }
        let words = Vec::from_iter(arguments.iter().map(AsRef::as_ref));
        // lld takes its flavor only from the line itself.
        let (flavor, rest) = words.split_at(if words.len() > 1 && words[0] == "-flavor" { 2 } else { 0 });
        let scratch = ScratchDir::new()?;
        let path = scratch.path().join("arguments");
        fs::write(&path, response_files::join(rest)).at(&path)?;
        start(self.command(flavor).arg(response_files::argument(&path))).with_context(|| self.cannot_run())
    }

    pub(super) fn run_with_stderr(&self, arguments: &[impl AsRef<OsStr>], stderr: File) -> Result<ExitStatus> {
        run_relaying_signals(self.command(arguments).stderr(stderr)).with_context(|| self.cannot_run())
    }

    /// Runs the tool and keeps what it prints, both streams in `stdout`. Several may run at once.
    pub(super) fn capture(&self, arguments: &[impl AsRef<OsStr>]) -> Result<std::process::Output> {
        let ((variable, chain), called_as) = (self.loop_guard(), self.called_as.clone());
        duct::cmd(&self.path, arguments.iter().map(AsRef::as_ref))
            .env(variable, chain)
            .stdin_null()
            .stderr_to_stdout()
            .stdout_capture()
            .unchecked()
            .before_spawn(move |command| {
                if let Some(name) = &called_as {
                    call_it(command, name);
                }
                tie_to_this_process(command);
                Ok(())
            })
            .run()
            .with_context(|| self.cannot_run())
    }

    fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(arguments).envs([self.loop_guard()]);
        if let Some(name) = &self.called_as {
            call_it(&mut command, name);
        }
        command
    }

    fn cannot_run(&self) -> String {
        format!("cannot run {}", quoted(&self.path))
    }
}
