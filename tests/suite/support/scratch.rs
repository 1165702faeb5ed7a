//! A test's own folder, and commands that run in it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use super::{FATLINK, IS_WINDOWS, inherited};

pub struct Scratch(tempfile::TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    pub fn new() -> Self {
        inherited::reset();
        Self(tempfile::Builder::new().prefix("fatlink-test-").tempdir().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root().join(name)
    }

    /// Makes the folders on the way, too.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        let path = self.path(name);
        fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Everything below the folder, sorted, to show that nothing was left behind.
    pub fn names(&self) -> Vec<String> {
        let entries = walkdir::WalkDir::new(self.root()).min_depth(1).sort_by_file_name().into_iter();
        entries.map(|entry| entry.unwrap().path().strip_prefix(self.root()).unwrap().display().to_string()).collect()
    }

    pub fn snapshot(&self) -> Snapshot {
        let files = self.names().into_iter().filter(|name| self.path(name).is_file());
        Snapshot(files.map(|name| (self.read(&name), name)).collect())
    }

    /// The lines of a `FATLINK_LOG` file.
    pub fn log(&self, name: &str) -> Vec<serde_json::Value> {
        let text = String::from_utf8(self.read(name)).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Runs in the folder, free of the caller's settings for fatlink, LLVM and make.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root()).stdin(Stdio::null());
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            let ours = ["FATLINK_", "OFFLOAD_BUNDLER_", "COMPRESSED_BUNDLE_", "ROCM_", "COMPILER_PATH"];
            let is_for_tests = ["FATLINK_REFERENCES", "FATLINK_QUICK_TESTS"].contains(&&*text);
            if ours.iter().any(|prefix| text.starts_with(prefix)) && !is_for_tests || text.ends_with("MAKEFLAGS") {
                command.env_remove(name);
            }
        }
        command
    }

    /// Our binary with these arguments, split at spaces.
    pub fn fatlink(&self, args: &str) -> Command {
        let mut command = self.command(FATLINK);
        command.words(args);
        command
    }

    /// Runs our binary to success, and returns its peak memory in bytes.
    pub fn peak_memory(&self, args: &str) -> u64 {
        self.command("time").words("--format=%M --output=peak").arg(FATLINK).words(args).succeeds();
        String::from_utf8(self.read("peak")).unwrap().trim().parse::<u64>().unwrap() * 1024
    }
}

/// The contents of a folder's files, for inputs that several tests share. A static folder would never be removed.
pub struct Snapshot(Vec<(Vec<u8>, String)>);

impl Snapshot {
    pub fn restore(&self) -> Scratch {
        let scratch = Scratch::new();
        self.0.iter().for_each(|(content, name)| drop(scratch.write(name, content)));
        scratch
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Outcome {
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        // The tests spell paths with slashes. JSON doubles a backslash.
        let text = |bytes| match String::from_utf8_lossy(bytes) {
            text if IS_WINDOWS => text.replace(r"\\", "/").replace('\\', "/"),
            text => text.into_owned(),
        };
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            stdout_bytes: output.stdout,
        }
    }
}

impl std::fmt::Debug for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "exit {:?}\nstdout: {:.3000}\nstderr: {:.3000}", self.code, self.stdout, self.stderr)
    }
}

pub trait Run {
    /// Adds arguments, split at spaces.
    fn words(&mut self, args: &str) -> &mut Self;
    fn outcome(&mut self) -> Outcome;
    /// Asserts exit 0.
    fn succeeds(&mut self) -> Outcome;
    /// Asserts exit 1 with `message` in standard error.
    fn fails_with(&mut self, message: &str) -> Outcome;
}

impl Run for Command {
    fn words(&mut self, args: &str) -> &mut Self {
        self.args(args.split_ascii_whitespace())
    }

    #[track_caller]
    fn outcome(&mut self) -> Outcome {
        // Windows has no bit for running a file, so a Linux program that it rewrote has lost it.
        let program = self.get_current_dir().unwrap_or(Path::new("")).join(self.get_program());
        if IS_WINDOWS && fs::metadata(&program).is_ok_and(|file| file.is_file() && file.mode() & 0o100 == 0) {
            fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
        }
        self.output().unwrap_or_else(|error| panic!("{self:?}: {error}")).into()
    }

    #[track_caller]
    fn succeeds(&mut self) -> Outcome {
        let outcome = self.outcome();
        assert_eq!(outcome.code, Some(0), "{:.2000}\n{outcome:?}", format!("{self:?}"));
        outcome
    }

    #[track_caller]
    fn fails_with(&mut self, message: &str) -> Outcome {
        let outcome = self.outcome();
        let as_expected = outcome.code == Some(1) && outcome.stderr.contains(message);
        assert!(as_expected, "expected exit 1 and {message:?} from {:.2000}\n{outcome:?}", format!("{self:?}"));
        outcome
    }
}
