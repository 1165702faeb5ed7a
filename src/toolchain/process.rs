//! Running a program in our place, so that whoever started us cannot tell the difference.

use std::ffi::OsStr;
use std::fs::File;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Error, Result};

use super::RealTool;
use crate::io::quoted;
use crate::sys::process::{call_it, exec, tie_to_this_process};
pub use crate::sys::process::{end_like, run_relaying_signals, shell_status};

impl RealTool {
    /// Replaces this process with the tool. Returns only if that fails.
    pub fn exec(&self, arguments: &[impl AsRef<OsStr>]) -> Error {
        Error::new(exec(&mut self.command(arguments))).context(self.cannot_run())
    }

    /// Runs the tool on our streams and waits for it.
    pub fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<ExitStatus> {
        run_relaying_signals(&mut self.command(arguments)).with_context(|| self.cannot_run())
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
