//! Every command that writes, under every fault: each file ends up wholly old or wholly new, and no other appears.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::generator::{GFX90A, Library};
use crate::shrink::fixtures::{Project, bundle};
use crate::support::{FATLINK, Outcome, Run, Scratch, noise, wait_until};

/// The arguments, and the input that is changed meanwhile. All that is written goes to `out`.
const WRITERS: &[(&str, &str)] = &[
    ("bundler -type=o -targets=GPU -input=code -output=out/file", "code"),
    ("bundler -type=o -targets=GPU -input=code -output=out/file -compress", "code"),
    ("bundler -type=o -targets=GPU -input=code -output=out/file -compress -bundle-align=4096", "code"),
    ("bundler -type=i -targets=GPU -input=code -output=out/file", "code"),
    ("bundler -type=o -targets=host-x86_64-unknown-linux-gnu,GPU -input=host.o -input=code -output=out/file", "code"),
    ("bundler -type=o -targets=GPU -unbundle -input=plain -output=out/file", "plain"),
    ("bundler -type=o -targets=GPU -unbundle -input=compressed -output=out/file", "compressed"),
    ("bundler -type=a -targets=GPU -unbundle -input=plain.a -output=out/file", "plain.a"),
    ("ld -shared --build-id @kernels.txt -o out/file", "last.o"),
    ("ld -r @kernels.txt -o out/file", "last.o"),
    ("build @kernels.txt -o out/file", "last.o"),
    ("extract plain -o out", "plain"),
    ("compress --rocm 6.2 out", "out/plain"),
    ("compress --rocm 6.2 plain -o out/file", "plain"),
    ("compress plain -o out/file", "plain"),
    ("decompress out", "out/compressed"),
    ("prune --keep gfx90a out/plain", "out/plain"),
    ("pack tree -o out/file", "tree/file"),
    ("unpack archive --force -o out", "archive"),
    ("shim out/shim", ""),
    ("manuals out", ""),
    (HOST_LINK, "out/program"),
];

/// The stand-in for the real linker only touches the program. If it cannot be compressed, the link still succeeds.
const HOST_LINK: &str = "ld host.o -lamdhip64 -o out/program";
const WRITING_CALLS: &str = "write,pwrite64,writev,copy_file_range,sendfile";

static INPUTS: LazyLock<Files> = LazyLock::new(|| {
    let project = Project::new((7, 0));
    project.link("main.o one.o two.o -o program");
    let scratch = Scratch::new();
    let code = noise(1, 400_000).repeat(3);
    scratch.write("code", &code);
    scratch.write("tree/file", &code);
    scratch.write("host.o", project.scratch.read("main.o"));
    scratch.write("plain", bundle(&[("gfx90a", &code), ("gfx942", &code)]));
    let mut kernels = Library::new(GFX90A, 0).write(&scratch.path("kernels"), 0..80).unwrap();
    fs::rename(kernels.pop().unwrap(), scratch.path("last.o")).unwrap();
    scratch.command("sh").args(["-c", "ls kernels/* last.o >kernels.txt && ar rcS plain.a plain"]).succeeds();
    scratch.fatlink("compress --rocm 6.2 plain -o compressed").succeeds();
    scratch.fatlink("pack tree -o archive").succeeds();

    scratch.write("out/program", project.scratch.read("program"));
    scratch.write("out/plain", scratch.read("plain"));
    scratch.write("out/compressed", scratch.read("compressed"));
    scratch.write("out/file", "old");
    scratch.write("out/plain.0.gfx90a.bin", "old");
    scratch.write("linker", "#!/bin/sh\nexec touch out/program\n");
    files(&scratch, "")
});

type Files = BTreeMap<String, Vec<u8>>;

/// Those whose path starts with `prefix`. A link stands for its target's name.
fn files(scratch: &Scratch, prefix: &str) -> Files {
    let names = scratch.names().into_iter().filter(|name| name.starts_with(prefix) && !scratch.path(name).is_dir());
    let content = |name: &str| match fs::read_link(scratch.path(name)) {
        Ok(target) => target.into_os_string().into_encoded_bytes(),
        Err(_) => scratch.read(name),
    };
    names.map(|name| (name.clone(), content(&name))).collect()
}

struct Trial {
    scratch: Scratch,
    arguments: &'static str,
    input: &'static str,
    old: Files,
    /// What a run with no fault leaves.
    new: Files,
}

fn trials() -> impl Iterator<Item = Trial> {
    WRITERS.iter().map(|&(arguments, input)| {
        let mut trial = Trial { scratch: Scratch::new(), arguments, input, old: Files::new(), new: Files::new() };
        trial.reset();
        trial.old = files(&trial.scratch, "out/");
        trial.command(&[]).succeeds();
        trial.new = files(&trial.scratch, "out/");
        assert!(trial.new != trial.old, "{arguments} changes nothing");
        trial.reset();
        trial
    })
}

impl Trial {
    fn reset(&self) {
        let scratch = &self.scratch;
        scratch.command("rm").words("-rf out log trace linker").succeeds();
        INPUTS.iter().for_each(|(name, bytes)| drop(scratch.write(name, bytes)));
        // Copied by a child: a file that this process had open for writing during another test's fork cannot be run.
        scratch.command("install").words("linker linker.sh").succeeds();
        scratch.command("touch").words("--date=@1 tree tree/file").succeeds();
    }

    /// The writer, as the last arguments of `wrapper`.
    fn command(&self, wrapper: &[&str]) -> Command {
        let mut command = self.scratch.command("env");
        command.args(wrapper).arg(FATLINK).words(&self.arguments.replace("GPU", "hipv4-amdgcn-amd-amdhsa--gfx90a"));
        command.env("FATLINK_LOG", "log").env("FATLINK_LD", "./linker.sh");
        command
    }

    /// The writer gets `signal` as it first makes one of these system calls.
    fn signalled_at(&self, calls: &str, signal: &str) -> Command {
        self.command(&["strace", "-f", "-o", "trace", "-e", &format!("inject={calls}:signal={signal}:when=1")])
    }

    #[track_caller]
    fn assert_old_or_new(&self, now: &Files) {
        for name in now.keys().chain(self.old.keys()) {
            let is_sound = [&self.old, &self.new].iter().any(|state| state.get(name) == now.get(name));
            assert!(is_sound, "{}: {name} is neither old nor new", self.arguments);
        }
    }

    #[track_caller]
    fn assert_failed(&self, outcome: &Outcome, cause: &str) {
        let is_told = match self.arguments {
            // A link whose output somebody has truncated does fail.
            HOST_LINK if self.scratch.read("out/program").len() == INPUTS["out/program"].len() => {
                outcome.code == Some(0) && self.scratch.log("log")[0]["reason"].to_string().contains(cause)
            }
            _ => outcome.code == Some(1) && outcome.stderr.contains(cause),
        };
        assert!(is_told, "{}: expected {cause:?}\n{outcome:?}", self.arguments);
        self.assert_old_or_new(&files(&self.scratch, "out/"));
    }
}

#[test]
fn a_full_disk() {
    let on_a_full_disk = r#"
        set -e; mv out saved; mkdir out; mount -t tmpfs -o size=8m none out; cp -a saved/. out; rm -r saved
        ! cat /dev/zero >out/ballast 2>/dev/null; truncate -s -4096 out/ballast
        "$@" || status=$?
        rm out/ballast; cp -a out saved; umount out; rmdir out; mv saved out; exit ${status-0}"#;
    for trial in trials() {
        let outcome = trial.command(&["unshare", "-Urm", "sh", "-c", on_a_full_disk, "sh"]).outcome();
        trial.assert_failed(&outcome, "No space left on device");
    }
}

#[test]
fn a_limit_on_file_size() {
    for trial in trials() {
        trial.assert_failed(&trial.command(&["prlimit", "--fsize=2000"]).outcome(), "File too large");
    }
}

#[test]
fn too_little_memory() {
    const STEP: usize = 900_000;
    let starts = |limit: &usize| {
        let mut version = Command::new("prlimit");
        version.arg(format!("--as={limit}")).args(["--core=0", FATLINK, "--version"]).outcome().code == Some(0)
    };
    let least = (STEP..).step_by(STEP).find(starts).unwrap();
    for trial in trials() {
        let names = || Vec::from_iter(trial.scratch.names().into_iter().filter(|name| name != "log"));
        let old_names = names();
        // The steps grow, so that a command which needs much memory is soon reached.
        for limit in (0..).map(|step| least + step * STEP + step * step * STEP / 20) {
            let mut command = trial.command(&["prlimit", &format!("--as={limit}"), "--core=0"]);
            let outcome = command.env("TMPDIR", trial.scratch.root()).outcome();
            let now = files(&trial.scratch, "out/");
            if outcome.code == Some(0) && now == trial.new {
                break;
            }
            assert!(limit < 1 << 30, "{}: {outcome:?}", trial.arguments);
            // A host link that cannot compress its program still succeeds, if it gets that far.
            let is_told = outcome.code == Some(1) && outcome.stderr.contains("memory");
            let is_spared = trial.arguments == HOST_LINK && outcome.code == Some(0);
            assert!(is_told && !outcome.stderr.contains("damaged") || is_spared, "{}: {outcome:?}", trial.arguments);
            trial.assert_old_or_new(&now);
            let is_output = |name: &String| trial.new.keys().any(|file| Path::new(file).starts_with(name));
            let stray = names().into_iter().find(|name| !old_names.contains(name) && !is_output(name));
            assert_eq!(stray, None, "{} in {limit} bytes", trial.arguments);
        }
    }
}

#[test]
fn no_thread_can_start() {
    for trial in trials().filter(|trial| trial.arguments != HOST_LINK) {
        let outcome = trial.command(&["strace", "-o", "trace", "-e", "inject=clone,clone3:error=EAGAIN"]).outcome();
        if outcome.code != Some(0) || files(&trial.scratch, "out/") != trial.new {
            trial.assert_failed(&outcome, "cannot start a thread");
        }
    }
}

#[test]
fn a_read_only_directory() {
    for trial in trials() {
        trial.scratch.command("chmod").words("a-w out").succeeds();
        // In a namespace of its own, even root is held to a mode.
        let outcome = trial.command(&["unshare", "-U"]).outcome();
        trial.scratch.command("chmod").words("u+w out").succeeds();
        trial.assert_failed(&outcome, "Permission denied");
    }
}

#[test]
fn a_signal_while_writing_or_while_replacing() {
    for trial in trials() {
        for calls in [WRITING_CALLS, "linkat,renameat2,rename,symlink"] {
            for (name, number) in [("INT", libc::SIGINT), ("TERM", libc::SIGTERM), ("KILL", libc::SIGKILL)] {
                let status = trial.signalled_at(calls, name).output().unwrap().status;
                assert_eq!(status.signal(), Some(number), "{} at {calls}", trial.arguments);
                let mut now = files(&trial.scratch, "out/");
                // Nobody can tidy up after SIGKILL, so what has a name before it is finished has a hidden one.
                now.retain(|path, _| name != "KILL" || !path.starts_with("out/.fatlink-"));
                trial.assert_old_or_new(&now);
                trial.reset();
            }
        }
    }
}

#[test]
fn a_closed_pipe_cuts_short_a_report_but_fails_an_output() {
    let closed = || std::io::pipe().unwrap().1;
    for mut trial in trials() {
        assert_eq!(trial.command(&[]).stdout(closed()).succeeds().stderr, "");
        assert!(files(&trial.scratch, "out/") == trial.new, "{}", trial.arguments);
        if trial.arguments.contains("out/file") && !trial.arguments.starts_with("compress") {
            trial.arguments = trial.arguments.replace("out/file", "-").leak();
            trial.command(&[]).stdout(closed()).fails_with("Broken pipe");
        }
    }
}

#[test]
fn an_input_that_changes_while_it_is_read() {
    let changes: [fn(&File); 2] = [
        |file| file.write_all_at(b"changed", file.metadata().unwrap().len() / 2).unwrap(),
        |file| file.set_len(5000).unwrap(),
    ];
    for mut trial in trials().filter(|trial| !trial.input.is_empty()) {
        for change in changes {
            trial.reset();
            let scratch = &trial.scratch;
            // Room is set aside for an output before any of it is written.
            let mut writer = trial.signalled_at(&format!("fallocate,{WRITING_CALLS}"), "STOP");
            let mut child = writer.process_group(0).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
            wait_until(|| {
                fs::read_to_string(scratch.path("trace")).is_ok_and(|trace| trace.contains("stopped by SIGSTOP"))
            });
            change(&File::options().write(true).open(scratch.path(trial.input)).unwrap());
            let changed = scratch.read(trial.input);
            while child.try_wait().unwrap().is_none() {
                let _ = kill_process_group(Pid::from_child(&child), Signal::CONT);
                std::thread::sleep(Duration::from_millis(5));
            }

            let outcome = Outcome::from(child.wait_with_output().unwrap());
            assert!(scratch.read(trial.input) == changed, "{}: the change was lost", trial.arguments);
            trial.old.entry(trial.input.to_owned()).and_modify(|old| *old = changed);
            // A command that had read all it needed by then may finish.
            if outcome.code != Some(0) || files(scratch, "out/") != trial.new {
                let is_stream = trial.input == "archive";
                trial.assert_failed(&outcome, if is_stream { "'archive': the archive is" } else { "changed while it" });
            }
        }
    }
}

#[test]
fn sixty_four_calls_share_a_log_and_an_output() {
    for trial in trials() {
        let start = |_| trial.command(&[]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        for child in Vec::from_iter((0..64).map(start)) {
            let outcome = Outcome::from(child.wait_with_output().unwrap());
            let lost_the_race = trial.input.starts_with("out/") && outcome.stderr.contains("while it was read");
            assert!(outcome.code == Some(0) || lost_the_race, "{}: {outcome:?}", trial.arguments);
        }
        assert!(files(&trial.scratch, "out/") == trial.new, "{}", trial.arguments);
        if ["bundler", "ld"].iter().any(|tool| trial.arguments.starts_with(tool)) {
            assert_eq!(trial.scratch.log("log").len(), 64);
        }
    }
}

#[test]
fn a_signal_that_reaches_one_thread_while_another_replaces_a_file() {
    let scratch = Scratch::new();
    scratch.write("out/one", &INPUTS["plain"]);
    let mut slowed = scratch.command("strace");
    slowed
        .words("-f -o /dev/null -e inject=renameat2:delay_enter=1s")
        .arg(FATLINK)
        .words("compress --rocm 6.2 out/one");
    // With one file to rewrite and one to pass over, a thread is free to take the signal.
    let mut child = slowed.arg(scratch.write("text", noise(1, 1 << 20))).process_group(0).spawn().unwrap();
    wait_until(|| scratch.names().iter().any(|name| name.starts_with("out/.fatlink-")));
    kill_process_group(Pid::from_child(&child), Signal::TERM).unwrap();
    child.wait().unwrap();
    assert_eq!(scratch.names(), ["out", "out/one", "text"]);
}
