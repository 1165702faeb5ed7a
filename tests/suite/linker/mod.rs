//! The native linker and `fatlink build`, beside lld 22.

mod build;
mod compare;
mod damage;
mod failures;
mod formats;
mod forwarding;
mod same_as_lld;
mod tensile;

use std::ffi::OsStr;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use crate::generator::{GFX90A, Library};
use crate::support::{Run, Scratch, llvm, project, reference};

const DEVICE: &str = "hipv4-amdgcn-amd-amdhsa--";

/// Our linker, with no way to hand the job to the real one.
fn native(scratch: &Scratch, args: &str) -> Command {
    let mut command = scratch.fatlink("ld");
    command.env("FATLINK_MODE", "native").words(args);
    command
}

fn lld(scratch: &Scratch, args: &str) -> Command {
    let mut command = scratch.command(llvm(22, "ld.lld"));
    command.words(args);
    command
}

/// Links with both linkers, to `ours` and `theirs`, and compares the two.
#[track_caller]
fn link_like_lld(scratch: &Scratch, args: &str, inputs: &[impl AsRef<OsStr>]) {
    lld(scratch, args).args(inputs).words("-o theirs").succeeds();
    let outcome = native(scratch, args).args(inputs).words("-o ours").succeeds();
    assert_eq!(outcome.stdout + &outcome.stderr, "", "Tensile takes any output for a failure");
    compare::assert_equivalent(&scratch.read("ours"), &scratch.read("theirs"));
}

/// Generated gfx90a objects, in the folder `kernels`.
fn kernels(scratch: &Scratch, indices: Range<usize>) -> Vec<PathBuf> {
    Library::new(GFX90A, 0).write(&scratch.path("kernels"), indices).unwrap()
}

/// Assembles `source` to `name` with the real clang, for gfx90a unless `flags` say otherwise.
#[track_caller]
fn assemble(scratch: &Scratch, name: &str, flags: &str, source: &str) {
    let source = scratch.write(format!("{name}.s"), source);
    let mut clang = scratch.command(llvm(22, "clang"));
    clang.words("-target amdgcn-amd-amdhsa -mcpu=gfx90a -mcode-object-version=4 -c").words(flags);
    clang.arg(source).args(["-o", name]).succeeds();
}

/// A gfx90a kernel as Tensile writes one: named registers, labels and an unused `UNDEF`.
fn kernel_source(name: &str) -> String {
    include_str!("kernel.s").replace("KERNEL", name)
}

/// The code that one version of LLVM's bundler finds for a GPU target.
#[track_caller]
fn unbundle(scratch: &Scratch, version: u32, bundle: &str, target_id: &str) -> Vec<u8> {
    let mut bundler = scratch.command(llvm(version, "clang-offload-bundler"));
    let args = format!("--unbundle --type=o --input={bundle} --output=- --targets={DEVICE}{target_id}");
    bundler.words(&args).succeeds().stdout_bytes
}

/// The kernels that ROCm's comgr finds in a code object's metadata.
fn kernels_in_metadata(code_object: &[u8]) -> Vec<String> {
    let scratch = Scratch::new();
    let mut python = scratch.command("python3");
    python.arg(project("tests/suite/linker/comgr_kernels.py")).arg(reference("hip-6.3/lib/libamd_comgr.so.2"));
    python.arg(scratch.write("code", code_object)).succeeds().stdout.lines().map(String::from).collect()
}
