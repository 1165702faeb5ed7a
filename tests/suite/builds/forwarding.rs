//! A forwarded call is the same call: arguments, streams, signals, jobserver and status.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};

use super::{Builds, LOG, wait_until, with_shim};
use crate::support::{FATLINK, Run, Scratch};

/// Every way in which we start another program, each with the script `real` as that program.
fn routes(scratch: &Scratch) -> Vec<Command> {
    let real = scratch.path("real");
    let calls =
        [("ld.lld", "-m elf64_amdgpu x.o"), ("ld", "-m elf_x86_64 x.o"), ("clang-offload-bundler", "-type=aoo")];
    let mut routes = Vec::new();
    for (name, arguments) in calls {
        for log in ["", LOG] {
            let mut command = scratch.tool(name);
            command.words(arguments).env("FATLINK_LOG", log).env("FATLINK_LD", &real).env("FATLINK_BUNDLER", &real);
            command.env("FATLINK_MODE", if name == "ld" { "auto" } else { "forward" });
            routes.push(command);
        }
    }
    routes.push(scratch.fatlink("run --shim shim -- ./real"));
    routes
}

/// Starts a route whose script writes its process ID to `started`.
fn start(scratch: &Scratch, route: &mut Command) -> (Child, String) {
    scratch.write("started", "");
    let child = route.stderr(File::create(scratch.path("stderr")).unwrap()).spawn().unwrap();
    wait_until(|| scratch.text("started").ends_with('\n'));
    (child, scratch.text("started").trim().to_owned())
}

#[test]
fn arguments_streams_and_status_pass_through() {
    let scratch = with_shim();
    scratch.script("real", r#"printf '[%s]' "$@"; cat; echo mismatch_message >&2; exit 42"#);
    scratch.write("input", "from stdin");
    scratch.write("list", "a.o b.o");
    let arguments = [&b""[..], b"two words", b"\xff$'\"\\", b"@list"].map(OsStr::from_bytes);

    for mut route in routes(&scratch) {
        let outcome = route.args(arguments).stdin(File::open(scratch.path("input")).unwrap()).outcome();
        assert_eq!(outcome.code, Some(42), "{route:?}");
        assert!(outcome.stdout_bytes.ends_with(b"[][two words][\xff$'\"\\][@list]from stdin"), "{outcome:?}");
        assert_eq!(outcome.stderr.split("fatlink: never called").next(), Some("mismatch_message\n"));
    }
    assert!(scratch.log(LOG).iter().all(|call| call["status"] == 42 && call["route"] == "forward"));
}

#[test]
fn a_response_file_that_is_a_pipe_is_not_lost() {
    let scratch = with_shim();
    let real = scratch.script("real", r#"echo "$@""#);
    let mut shell = scratch.driver("bash");
    shell.args(["-c", "'the shim/ld' @<(echo -m elf_x86_64 a.o)"]).env("FATLINK_LD", real);
    assert_eq!(shell.succeeds().stdout, "-m elf_x86_64 a.o\n");
}

#[test]
fn a_tool_that_dies_of_a_signal_is_seen_to() {
    let scratch = with_shim();
    for signal in [libc::SIGSEGV, libc::SIGKILL, libc::SIGPIPE, libc::SIGTERM] {
        scratch.script("real", &format!("ulimit -c 0; kill -{signal} $$"));
        for mut route in routes(&scratch) {
            assert_eq!(route.output().unwrap().status.signal(), Some(signal), "{route:?}");
        }
    }
}

#[test]
fn a_signal_to_us_is_the_tools_to_handle() {
    let scratch = with_shim();
    scratch.script("real", "trap 'exit 7' TERM USR1; echo $$ >started; while :; do sleep 0.01; done");
    for signal in [Signal::TERM, Signal::USR1] {
        for mut route in routes(&scratch) {
            let (mut child, _) = start(&scratch, &mut route);
            kill_process(Pid::from_child(&child), signal).unwrap();
            assert_eq!(child.wait().unwrap().code(), Some(7), "{route:?}");
        }
    }
}

#[test]
fn the_tool_does_not_outlive_us() {
    let scratch = with_shim();
    scratch.script("real", "echo $$ >started; exec sleep 100");
    for mut route in routes(&scratch) {
        let (mut child, tool) = start(&scratch, route.env("TMPDIR", scratch.root()));
        child.kill().unwrap();
        child.wait().unwrap();
        wait_until(|| fs::read_to_string(format!("/proc/{tool}/stat")).map_or(true, |stat| stat.contains(") Z ")));
    }
}

#[test]
fn ignored_signals_and_open_files_are_inherited() {
    let scratch = with_shim();
    let real = scratch.script("real", "grep -E '^Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd; echo $MAKEFLAGS");
    scratch.write("Makefile", "all:\n\t+@trap '' HUP; $$TOOL -m elf_x86_64 x.o\n");
    let through = |tool: &str, log| {
        let mut make = scratch.driver("make");
        make.arg("-j2").env("TOOL", tool).env("FATLINK_LD", &real).env("FATLINK_LOG", log).succeeds().stdout
    };
    let direct = through("./real", "");
    assert!(direct.contains("--jobserver-auth"), "{direct}");
    assert_eq!(through(&format!("{FATLINK} ld"), ""), direct);
    assert_eq!(through(&format!("{FATLINK} ld --version"), ""), direct);
    assert_eq!(through(&format!("{FATLINK} ld --version"), LOG), direct);
}

#[test]
fn native_mode_starts_nothing() {
    let scratch = with_shim();
    let real = scratch.script("real", "touch ran");
    for arguments in ["-m elf_x86_64 x.o", "-m elf64_amdgpu --gc-sections x.o", "--version"] {
        let mut linker = scratch.tool("ld.lld");
        linker.words(arguments).env("FATLINK_LD", &real).env("FATLINK_MODE", "native");
        linker.fails_with("FATLINK_MODE=native forbids");
        assert_eq!(scratch.last_call()["status"], 1);
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn sixty_four_calls_share_a_log() {
    let scratch = with_shim();
    let output = |call: usize| format!("{call}-{}", "long".repeat(2000));
    let start = |call| scratch.tool("ld").args(["x.o", "-o", &output(call)]).env("FATLINK_LD", "true").spawn().unwrap();
    for mut child in (0..64).map(start).collect::<Vec<_>>() {
        assert!(child.wait().unwrap().success());
    }
    let log = scratch.log(LOG);
    assert_eq!(log.len(), 64);
    assert!((0..64).all(|call| log.iter().any(|line| line["output"] == output(call))));
}

#[test]
fn a_log_that_cannot_be_written_fails_nothing() {
    let scratch = with_shim();
    for log in ["no/such/folder", "/dev/full"] {
        assert_eq!(scratch.tool("ld").arg("--version").env("FATLINK_LOG", log).succeeds().stderr, "");
    }
}
