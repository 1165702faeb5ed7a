//! Host links of HIP code come out compressed, and hold the code of the stock link.

use std::process::Command;

use super::{Builds, HIP_PRELUDE, with_shim};
use crate::shrink::runtime::StandIn;
use crate::support::{Run, Scratch, hip_flags, llvm};

const GPUS: &str = "--offload-arch=gfx906 --offload-arch=gfx90a -nogpulib";

/// `main.o` and `other.o`, with a kernel each, and `libother.a`.
fn compile(scratch: &Scratch, version: u32, flags: &str) {
    let kernel = |name| {
        let table = format!("__attribute__((device)) int {name}_table[9000] = {{1, 2, 3}};");
        format!("{HIP_PRELUDE} {table} __global__ void {name}(int *p) {{ *p = {name}_table[*p]; }}")
    };
    scratch.write(
        "main.hip",
        kernel("a") + "void fail(); int main() { try { fail(); } catch (int) { return 0; } return 1; }",
    );
    scratch.write("other.hip", kernel("b") + "void fail() { throw 1; }");
    let mut clang = scratch.command(llvm(version, "clang++"));
    clang
        .args(hip_flags(version))
        .words(GPUS)
        .words(flags)
        .words("-nogpuinc -O1 -fPIC -c main.hip other.hip")
        .succeeds();
    scratch.command(llvm(version, "llvm-ar")).words("rcs libother.a other.o").succeeds();
}

fn link(mut driver: Command, runtime: &StandIn, line: &str) -> Command {
    driver.words(line).arg("-L").arg(&runtime.directory).arg("-lamdhip64");
    driver
}

fn is_compressed(scratch: &Scratch, runtime: &StandIn, program: &str) -> bool {
    let bundles = runtime.registered(&mut scratch.command(scratch.path(program)));
    let compressed = bundles.iter().filter(|bundle| bundle.starts_with(b"CCOB\x02")).count();
    assert!(!bundles.is_empty() && [0, bundles.len()].contains(&compressed));
    compressed > 0
}

#[test]
fn every_way_of_building_is_compressed_and_keeps_its_code() {
    let cases = [
        (19, "", &["-fuse-ld=bfd", "-fuse-ld=gold -no-pie", "-fuse-ld=mold", "-fuse-ld=lld -Wl,--gc-sections"][..]),
        (22, "-flto", &["-flto -fuse-ld=lld"]),
        (22, "-fgpu-rdc", &["-fgpu-rdc --hip-link"]),
        (19, "-fgpu-rdc --offload-new-driver", &["-fgpu-rdc --hip-link --offload-new-driver"]),
        (22, "--offload-new-driver", &["--hip-link --offload-new-driver -fuse-ld=lld"]),
    ];
    for (version, compile_flags, links) in cases {
        let scratch = with_shim();
        let runtime = StandIn::hip(
            &scratch,
            (7, 0),
            &["__hipRegisterSurface", "__hipRegisterTexture", "__hipRegisterManagedVar"],
        );
        compile(&scratch, version, compile_flags);
        let code = |program| runtime.code_objects(&mut scratch.command(program), "gfx90a");

        for flags in links {
            let hip = if flags.contains("--hip-link") {
                format!("{GPUS} -no-hip-rt {}", hip_flags(version).join(" "))
            } else {
                String::new()
            };
            let line = format!("{flags} {hip} main.o -L. -lother");
            let clang = llvm(version, "clang++");
            let theirs = link(scratch.command(&clang), &runtime, &line).words("-o theirs").succeeds();
            assert_eq!(link(scratch.driver(&clang), &runtime, &line).words("-o ours").succeeds(), theirs);

            assert!(is_compressed(&scratch, &runtime, "ours"), "{line}: {}", scratch.last_call());
            assert!(scratch.read("ours").len() < scratch.read("theirs").len() - 30_000);
            let ours = code("./ours");
            assert!(ours.iter().all(|object| object.starts_with(b"\x7fELF")) && ours == code("./theirs"), "{line}");
        }
    }
}

#[test]
fn only_for_a_runtime_that_reads_it() {
    let scratch = with_shim();
    compile(&scratch, 19, "");
    let cases = [
        ((5, 7), None, false),
        ((5, 7), Some(("FATLINK_ROCM", "6.2")), false),
        ((6, 1), None, false),
        ((6, 3), None, false),
        ((6, 3), Some(("FATLINK_ROCM", "6.2")), true),
        ((6, 3), Some(("FATLINK_ROCM", "6.0")), false),
        ((7, 0), None, true),
        ((7, 1), Some(("FATLINK_HOST_COMPRESS", "0")), false),
        ((7, 2), Some(("FATLINK_MODE", "forward")), false),
    ];
    for (release, setting, compressed) in cases {
        let scratch_for_runtime = Scratch::new();
        let runtime = StandIn::hip(&scratch_for_runtime, release, &[]);
        link(scratch.command("g++"), &runtime, "main.o other.o -o theirs").succeeds();
        // As builds run it: with no log.
        let mut ours = link(scratch.driver("g++"), &runtime, "main.o other.o -o ours");
        assert_eq!(ours.envs(setting).env_remove("FATLINK_LOG").succeeds().stderr, "");
        assert_eq!(is_compressed(&scratch, &runtime, "ours"), compressed, "{release:?} {setting:?}");
        assert_eq!(scratch.read("ours") == scratch.read("theirs"), !compressed);
    }
}

#[test]
fn a_plugin_that_links_no_runtime_needs_the_users_word() {
    let scratch = with_shim();
    compile(&scratch, 19, "");
    scratch.command("g++").words("-shared other.o -o theirs").succeeds();
    scratch.driver("g++").words("-shared other.o -o ours").succeeds();
    scratch.assert_same("ours", "theirs");

    scratch.driver("g++").words("-shared other.o -o ours").env("FATLINK_ROCM", "6.2").succeeds();
    let call = scratch.last_call();
    assert_eq!(call["reason"], "a host link, then compressed");
    assert_eq!(call["input_bytes"], scratch.read("theirs").len());
    assert_eq!(call["output_bytes"], scratch.read("ours").len());
}

#[test]
fn a_file_that_the_linker_did_not_write_is_left_alone() {
    let scratch = with_shim();
    let runtime = StandIn::hip(&scratch, (7, 0), &[]);
    compile(&scratch, 19, "");
    link(scratch.command("g++"), &runtime, "main.o other.o").succeeds();
    let stock = scratch.read("a.out");
    link(scratch.driver("g++"), &runtime, "main.o other.o -Wl,--version").succeeds();
    link(scratch.driver("g++"), &runtime, "main.o other.o").env("FATLINK_LD", "true").succeeds();
    assert!(scratch.read("a.out") == stock);
}
