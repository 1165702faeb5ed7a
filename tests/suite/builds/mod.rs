//! fatlink inside real builds: forwarding, batches, host links, CMake and `fatlink run`.

mod batches;
mod build_systems;
mod device;
mod finding;
mod forwarding;
mod hip;
mod host;
mod relocation_range;
mod setup;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::{Run, Scratch, wait_until};

/// With a space, as every path may have.
const SHIM: &str = "the shim";
const LOG: &str = "calls.log";

/// A scratch folder with a shim in it.
fn with_shim() -> Scratch {
    let scratch = Scratch::new();
    scratch.fatlink("shim").arg(SHIM).succeeds();
    scratch
}

/// What clang needs declared to compile a kernel. The HIP headers would take seconds.
const HIP_PRELUDE: &str = r#"
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, struct ihipStream_t *);
#define __global__ __attribute__((global))
"#;

trait Builds {
    /// One of the shim's tools, with the log on.
    fn tool(&self, name: &str) -> Command;
    /// A compiler driver that finds the shim, with the log on.
    fn driver(&self, program: impl Into<PathBuf>) -> Command;
    fn script(&self, name: &str, body: &str) -> PathBuf;
    fn text(&self, name: &str) -> String;
    fn last_call(&self) -> Value;
    fn assert_same(&self, ours: &str, theirs: &str);
}

impl Builds for Scratch {
    fn tool(&self, name: &str) -> Command {
        self.driver(self.path(SHIM).join(name))
    }

    fn driver(&self, program: impl Into<PathBuf>) -> Command {
        let mut command = self.command(program.into());
        command.env("COMPILER_PATH", self.path(SHIM)).env("FATLINK_LOG", self.path(LOG));
        command
    }

    fn script(&self, name: &str, body: &str) -> PathBuf {
        // Written by a child: a file that this process had open for writing during another test's fork cannot be run.
        let path = self.write(name, "");
        let draft = self.write("script.draft", format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        self.command("cp").arg("--remove-destination").arg(draft).arg(&path).succeeds();
        path
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    fn last_call(&self) -> Value {
        self.log(LOG).pop().unwrap()
    }

    #[track_caller]
    fn assert_same(&self, ours: &str, theirs: &str) {
        assert!(self.read(ours) == self.read(theirs), "{ours} and {theirs} differ after {}", self.last_call());
    }
}
