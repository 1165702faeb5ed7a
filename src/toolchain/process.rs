//! Running a program in our place, so that whoever started us cannot tell the difference.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::process::{self, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};

use super::{RealTool, response_files};
use crate::io::{AtPath, ScratchDir, quoted};
pub use crate::sys::process::{end_like, run_relaying_signals, shell_status};
use crate::sys::process::{exec, fits_command_line, set_program_name, tie_to_this_process};

impl RealTool {
    /// Hands the call over to the tool. On Unix the tool replaces this process, so this returns only if it cannot
    /// start.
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
        let args = Vec::from_iter(arguments.iter().map(AsRef::as_ref));
        // lld does not look for `-flavor` in a response file.
        let (flavor, rest) = args.split_at(if args.len() > 1 && args[0] == "-flavor" { 2 } else { 0 });
        let scratch = ScratchDir::new()?;
        let path = scratch.path().join("arguments");
        fs::write(&path, response_files::join(rest)).at(&path)?;
        start(self.command(flavor).arg(response_files::argument(&path))).with_context(|| self.cannot_run())
    }

    /// As [`RealTool::run`], but the tool prints to these streams.
    pub(super) fn run_into(&self, arguments: &[impl AsRef<OsStr>], stdout: Stdio, stderr: Stdio) -> Result<ExitStatus> {
        run_relaying_signals(self.command(arguments).stdout(stdout).stderr(stderr)).with_context(|| self.cannot_run())
    }

    /// Runs the tool and keeps what it prints, both streams in `stdout`. Several may run at once, so no signal is
    /// relayed.
    pub(super) fn capture(&self, arguments: &[impl AsRef<OsStr>]) -> Result<process::Output> {
        let captured = self.expression(arguments).stderr_to_stdout().stdout_capture().unchecked();
        captured.run().with_context(|| self.cannot_run())
    }

    /// The tool with no standard input, for a caller that reads its output.
    pub(super) fn expression(&self, arguments: &[impl AsRef<OsStr>]) -> duct::Expression {
        let ((variable, chain), called_as) = (self.loop_guard(), self.called_as.clone());
        let tool = duct::cmd(&self.path, arguments.iter().map(AsRef::as_ref)).env(variable, chain).stdin_null();
        tool.before_spawn(move |command| {
            if let Some(name) = &called_as {
                set_program_name(command, name);
            }
            tie_to_this_process(command);
            Ok(())
        })
    }

    fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(arguments).envs([self.loop_guard()]);
        if let Some(name) = &self.called_as {
            set_program_name(&mut command, name);
        }
        command
    }

    fn cannot_run(&self) -> String {
        format!("cannot run {}", quoted(&self.path))
    }
}
