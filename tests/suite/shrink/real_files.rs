//! Libraries as PyPI and Debian ship them.

use std::fs;
use std::path::{Path, PathBuf};

use super::fixtures::{assert_skipped, dpctl_package, dpctl_results, files_like, listed, size};
use super::runtime::StandIn;
use crate::support::{Run, Scratch, comgr_unbundle, llvm, reference};

const ROCSPARSE: &str = "/usr/lib/x86_64-linux-gnu/librocsparse.so.0";

fn fat_binary(scratch: &Scratch, library: &Path, name: &str) -> PathBuf {
    scratch.command("objcopy").words("-O binary -j .hip_fatbin").arg(library).arg(name).succeeds();
    scratch.path(name)
}

#[test]
fn cupys_thrust_module_shrinks_tenfold() {
    let scratch = Scratch::new();
    let module = &files_like(&reference("cupy/cupy/cuda"), "thrust.", ".so")[0];
    scratch.fatlink("compress -o thrust.so").arg(module).succeeds();
    assert!(size(&scratch, module) > 80_000_000 && size(&scratch, "thrust.so") < 8_000_000);
    scratch.fatlink("verify thrust.so").succeeds();

    let plain = fat_binary(&scratch, module, "plain");
    let compressed = fat_binary(&scratch, Path::new("thrust.so"), "compressed");
    // This comgr is older than gfx950.
    let mut known = listed(&scratch, &plain);
    known.retain(|entry| entry["target"] != "gfx950");
    assert_eq!(known.len(), 8);
    for id in known.iter().map(|entry| entry["id"].as_str().unwrap()) {
        let mut bundler = scratch.command(llvm(22, "clang-offload-bundler"));
        let original = bundler.words(&format!("-type=o -unbundle -input=plain -output=- -targets={id}")).succeeds();
        assert!(comgr_unbundle(&compressed, id).unwrap() == original.stdout_bytes, "{id}");
    }

    scratch.fatlink("compress --smallest thrust.so").succeeds();
    assert!(size(&scratch, "thrust.so") < 7_000_000);
    scratch.fatlink("verify thrust.so").succeeds();
}

#[test]
fn rocsparse_is_listed_declined_and_pruned() {
    let scratch = Scratch::new();
    assert!(scratch.peak_memory(&format!("list {ROCSPARSE}")) < size(&scratch, ROCSPARSE) / 20);
    let entries = listed(&scratch, ROCSPARSE);
    assert_eq!((entries.len(), &entries[776]["bundle"]), (777, &110.into()));
    let declined = scratch.fatlink("compress --dry-run").arg(ROCSPARSE).succeeds().stdout;
    assert!(declined.contains("skipped: it needs libamdhip64.so.5"), "{declined}");

    scratch.fatlink("prune --keep gfx1030 -o pruned.so").arg(ROCSPARSE).succeeds();
    assert!(size(&scratch, "pruned.so") < 210_000_000);
    let load = ["-c", "import ctypes, os; ctypes.CDLL('./pruned.so', os.RTLD_LAZY)"];
    scratch.command("python3").args(load).succeeds();
    let runtime = StandIn::hip(&scratch, (5, 2), &[]);
    let bundles = runtime.registered(scratch.command("python3").args(load).env("LD_PRELOAD", &runtime.library));
    let kept = entries.iter().filter(|entry| entry["target"] == "gfx1030");
    let mut expected: Vec<_> = kept.map(|entry| entry["size"].as_u64().unwrap() as usize + 4096).collect();
    let mut sizes: Vec<_> = bundles.iter().map(Vec::len).collect();
    expected.sort();
    sizes.sort();
    assert_eq!(sizes, expected);
}

/// Compresses dpctl with these flags. Its six libraries must then take under `most_bytes`, and compute what they did.
fn assert_dpctl_shrinks(flags: &str, most_bytes: u64) {
    let scratch = Scratch::new();
    scratch.fatlink("compress -o dpctl").words(flags).arg(dpctl_package()).succeeds();
    let libraries = files_like(&scratch.path("dpctl/tensor"), "_tensor_", "impl.");
    assert_eq!(libraries.len(), 6);
    assert!(libraries.iter().map(|library| size(&scratch, library)).sum::<u64>() < most_bytes);
    scratch.fatlink("verify dpctl").succeeds();

    assert_eq!(dpctl_results(&scratch, &scratch.path("dpctl")), dpctl_results(&scratch, &dpctl_package()));
}

#[test]
fn dpctl_shrinks_and_computes_the_same() {
    assert_dpctl_shrinks("--oneapi 2025.3", 130_000_000);
}

#[test]
fn dpctl_decompresses_itself_and_computes_the_same() {
    assert_dpctl_shrinks("--self-inflating", 106_000_000);
}

#[test]
fn for_download_lets_an_archive_compress_further() {
    let scratch = Scratch::new();
    let library = &files_like(&dpctl_package().join("tensor"), "_tensor_linalg_impl", ".so")[0];
    fs::copy(library, scratch.path("original")).unwrap();
    assert_skipped(&scratch, "compress", "original", "--oneapi");
    let archived = |flags: &str| {
        scratch.fatlink("compress --oneapi 2025.3 original -o library").words(flags).succeeds();
        scratch.command("zstd").words("-9 --long --stdout library").succeeds().stdout_bytes.len()
    };
    assert!(archived("--for-download") < archived("") * 8 / 10);
}
