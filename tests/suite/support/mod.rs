//! What every test needs: a folder to work in, the binary, and the reference tools.

mod hip;
mod inherited;
mod scratch;
mod sycl;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use proptest::test_runner::{Config, RngSeed};

pub use hip::Hip;
pub use scratch::{Outcome, Run, Scratch, Snapshot};
pub use sycl::Sycl;

/// `scripts/test-windows` names a program that runs `fatlink.exe` in place of our own binary.
pub const FATLINK: &str = match option_env!("FATLINK_UNDER_TEST") {
    Some(other) => other,
    None => env!("CARGO_BIN_EXE_fatlink"),
};
pub const IS_WINDOWS: bool = option_env!("FATLINK_UNDER_TEST").is_some();
pub const LLVM_VERSIONS: [u32; 2] = [19, 22];

/// A program of Debian's LLVM 19 or 22.
pub fn llvm(version: u32, tool: &str) -> PathBuf {
    installed(format!("/usr/lib/llvm-{version}/bin/{tool}").into())
}

/// A file below the folder that `scripts/install-references` fills, such as `tools/bin/meson`.
pub fn reference(path: &str) -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = || variable("XDG_CACHE_HOME").unwrap_or_else(|| variable("HOME").unwrap().join(".cache"));
    installed(variable("FATLINK_REFERENCES").unwrap_or_else(|| cache().join("fatlink-references")).join(path))
}

fn installed(path: PathBuf) -> PathBuf {
    assert!(std::env::var_os("FATLINK_QUICK_TESTS").is_none(), "a quick test needs {}", path.display());
    assert!(path.exists(), "{} is missing: run scripts/install-references", path.display());
    path
}

/// A file of this repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// One of the crate's example programs, which `cargo test` builds only when it is given no filter.
pub fn example(name: &str) -> PathBuf {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.current_dir(project("")).words("build --offline --example").arg(name);
    cargo.args((!cfg!(debug_assertions)).then_some("--release")).succeeds();
    Path::new(env!("CARGO_BIN_EXE_fatlink")).with_file_name("examples").join(name)
}

/// The flags with which that clang compiles HIP against Debian's packages.
pub fn hip_flags(version: u32) -> Vec<&'static str> {
    let mut flags = vec!["--rocm-path=/usr", "--rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode"];
    if version > 19 {
        flags.extend(["-mcode-object-version=5", "-D__AMDGCN_WAVEFRONT_SIZE=64"]);
    }
    flags
}

/// The code that ROCm's comgr finds in the bundle file for an entry ID, asked as the HIP runtime asks.
pub fn comgr_unbundle(bundle: &Path, id: &str) -> Option<Vec<u8>> {
    let scratch = Scratch::new();
    let script = project("tests/suite/support/comgr_unbundle.py");
    let library = reference("hip-6.3/lib/libamd_comgr.so.2");
    let outcome = scratch.command("python3").arg(script).arg(library).arg(bundle).arg(id).outcome();
    assert!(matches!(outcome.code, Some(0 | 3)), "{outcome:?}");
    (outcome.code == Some(0)).then_some(outcome.stdout_bytes)
}

/// Bytes that do not compress.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// For property tests: the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}
