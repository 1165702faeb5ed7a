//! Running a program in our place, so that whoever started us cannot tell the difference.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, mem, ptr};

use anyhow::{Context, Error, Result};
use libc::{c_int, c_void};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use super::RealTool;
use crate::io::quoted;

/// The signals that one process sends another to stop or steer it.
const RELAYED: [c_int; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGALRM, libc::SIGUSR1, libc::SIGUSR2];

impl RealTool {
    /// Replaces this process with the tool. Returns only if that fails.
    pub fn exec(&self, arguments: &[impl AsRef<OsStr>]) -> Error {
        Error::new(self.command(arguments).exec()).context(self.cannot_run())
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
        let (variable, chain) = self.loop_guard();
        duct::cmd(&self.path, arguments.iter().map(AsRef::as_ref))
            .env(variable, chain)
            .stdin_null()
            .stderr_to_stdout()
            .stdout_capture()
            .unchecked()
            .before_spawn(|command| {
                tie_to_this_process(command);
                Ok(())
            })
            .run()
            .with_context(|| self.cannot_run())
    }

    fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(arguments).envs([self.loop_guard()]);
        command
    }

    fn cannot_run(&self) -> String {
        format!("cannot run {}", quoted(&self.path))
    }
}

/// Runs `command` with our streams and open files, make's jobserver among them. Signals sent to us go to it.
pub fn run_relaying_signals(command: &mut Command) -> io::Result<ExitStatus> {
    // SAFETY: the default action is valid for SIGCHLD. Were it left ignored, the child's status would be thrown away.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    tie_to_this_process(command);

    let replaced = RELAYED.map(start_relaying);
    let status = command.spawn().and_then(|mut child| {
        let id = child.id().cast_signed();
        let before_the_start = -RELAY_TO.swap(id, SeqCst);
        if before_the_start > 0 {
            // SAFETY: the child has not been waited for, so the ID is still its own.
            unsafe { libc::kill(id, before_the_start) };
        }
        child.wait()
    });
    RELAY_TO.store(0, SeqCst);
    for (signal, action) in RELAYED.into_iter().zip(replaced) {
        // SAFETY: the kernel gave us this action for this signal.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
    status
}

/// The child's process ID. Until there is one: 0, or minus the signal that came meanwhile.
static RELAY_TO: AtomicI32 = AtomicI32::new(0);

/// Returns the action that the signal had. An ignored signal stays ignored, since the child inherits that (`nohup`).
fn start_relaying(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and `relay` does only what a signal handler may.
    unsafe {
        let (mut previous, mut action): (libc::sigaction, libc::sigaction) = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut previous);
        if previous.sa_sigaction != libc::SIG_IGN {
            action.sa_sigaction = relay as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        previous
    }
}

extern "C" fn relay(signal: c_int, sender: &libc::siginfo_t, _: *mut c_void) {
    let Err(child) = RELAY_TO.try_update(SeqCst, SeqCst, |child| (child <= 0).then_some(-signal)) else { return };
    // The terminal sends Ctrl-C and Ctrl-\ to the child as well, and a second one means "hurry" to many programs.
    let from_keyboard = sender.si_code == libc::SI_KERNEL && matches!(signal, libc::SIGINT | libc::SIGQUIT);
    if !from_keyboard {
        // SAFETY: `kill` may be called from a signal handler.
        unsafe { libc::kill(child, signal) };
    }
}

/// Ends as a child did: with its exit code, or by its signal. Destructors do not run after a signal.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // A core file of ours would overwrite the child's.
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        // SAFETY: any signal that can end a process can be given its default action and raised.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    ExitCode::from(shell_status(status))
}

/// A status as a shell shows it: the exit code, or 128 plus the signal.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).map_or(1, |code| code as u8)
}

/// SIGKILL cannot be relayed, so the kernel is asked to send the child one when we die.
fn tie_to_this_process(command: &mut Command) {
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}
