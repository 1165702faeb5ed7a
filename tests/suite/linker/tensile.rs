//! The main job, with the command lines that Tensile uses.

use std::process::Command;

use super::compare::{assert_equivalent, assert_same_bytes};
use super::{DEVICE, assemble, kernel_source, kernels, kernels_in_metadata, lld, unbundle};
use crate::generator::{GFX90A, Library};
use crate::support::{LLVM_VERSIONS, Run, Scratch, comgr_unbundle, example, llvm, project};

fn with_shim(scratch: &Scratch, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = scratch.command(program);
    command.env("COMPILER_PATH", scratch.path("shim")).env("FATLINK_LOG", scratch.path("log"));
    command
}

#[track_caller]
fn is_silent(command: &mut Command) {
    let outcome = command.succeeds();
    assert_eq!(outcome.stdout + &outcome.stderr, "");
}

fn routes(scratch: &Scratch) -> Vec<String> {
    scratch.log("log").iter().map(|call| format!("{} {}", call["tool"], call["route"]).replace('"', "")).collect()
}

#[test]
fn assembled_kernels_reach_every_reader() {
    let scratch = Scratch::new();
    scratch.fatlink("shim shim").succeeds();
    let names: Vec<String> = (0..12).map(|index| format!("Cijk_Ailk_Bljk_SB_MT{}x64x8_SN", 16 << index)).collect();
    let objects: Vec<String> = names.iter().map(|name| format!("{name}.o")).collect();
    for (name, object) in names.iter().zip(&objects) {
        assemble(&scratch, object, "", &kernel_source(name));
    }
    lld(&scratch, "--no-undefined -shared --build-id -o theirs").args(&objects).succeeds();

    for driver in LLVM_VERSIONS {
        let mut clang = with_shim(&scratch, llvm(driver, "clang"));
        is_silent(clang.words("-target amdgcn-amd-amdhsa -Xlinker --build-id -o X.co.raw").args(&objects));
        let code = scratch.read("X.co.raw");
        assert_equivalent(&code, &scratch.read("theirs"));

        is_silent(with_shim(&scratch, scratch.path("shim/clang-offload-bundler")).words(
            "--compress --type=o --bundle-align=4096
             --targets=host-x86_64-unknown-linux,hipv4-amdgcn-amd-amdhsa--gfx90a
             --input=/dev/null --input=X.co.raw --output=X.co",
        ));
        assert!(scratch.read("X.co").starts_with(b"CCOB"));
        for reader in LLVM_VERSIONS {
            assert_same_bytes("LLVM's code", &unbundle(&scratch, reader, "X.co", "gfx90a"), &code);
        }
        let loaded = comgr_unbundle(&scratch.path("X.co"), &format!("{DEVICE}gfx90a")).unwrap();
        assert_same_bytes("comgr's code", &loaded, &code);
        assert_eq!(kernels_in_metadata(&loaded), names);
    }
    assert_eq!(routes(&scratch), ["linker native", "bundler native"].repeat(2));
}

#[test]
fn capability_probes_are_native_and_silent() {
    let scratch = Scratch::new();
    scratch.fatlink("shim shim").succeeds();
    let descriptor_in_text = "k: s_endpgm
        .amdhsa_kernel k
          .amdhsa_next_free_vgpr 4
          .amdhsa_next_free_sgpr 8
          .amdhsa_accum_offset 4
        .end_amdhsa_kernel";
    let probes = [("gfx900", "", ""), ("gfx90a", "", descriptor_in_text), ("gfx1030", "-mwavefrontsize64", "s_nop 0")];
    for driver in LLVM_VERSIONS {
        for (gpu, flag, source) in probes {
            scratch.write("probe.s", source);
            let mut clang = with_shim(&scratch, llvm(driver, "clang"));
            is_silent(clang.words(&format!("-x assembler -target amdgcn-amdhsa -mcpu={gpu} {flag} probe.s")));
            let mut stock = scratch.command(llvm(driver, "clang"));
            stock.words(&format!("-target amdgcn-amdhsa -mcpu={gpu} {flag} -c probe.s")).succeeds();
            lld(&scratch, "-shared probe.o -o theirs").succeeds();
            assert_equivalent(&scratch.read("a.out"), &scratch.read("theirs"));
        }
    }
    assert_eq!(routes(&scratch), ["linker native"; 6]);
}

#[test]
fn a_batch_and_a_line_so_long_that_clang_writes_a_response_file() {
    let scratch = Scratch::new();
    scratch.fatlink("shim shim").succeeds();
    let objects = kernels(&scratch, 0..800);
    is_silent(with_shim(&scratch, scratch.path("shim/ld.lld")).arg("-r").args(&objects[..100]).words("-o X.co.raw.0"));
    let mut clang = with_shim(&scratch, llvm(22, "clang"));
    is_silent(
        clang.words("-target amdgcn-amd-amdhsa -Xlinker --build-id=sha1 -o X.co.raw X.co.raw.0").args(&objects[100..]),
    );
    assert_eq!(routes(&scratch), ["linker native"; 2]);

    let library = Library::new(GFX90A, 0);
    let names: Vec<String> = (0..800).map(|index| library.kernel(index).name).collect();
    assert_eq!(kernels_in_metadata(&scratch.read("X.co.raw")), names);
}

#[test]
fn the_demo_runs_without_llvm() {
    let scratch = Scratch::new();
    example("generate-kernels");
    let programs = std::path::Path::new(crate::support::FATLINK).parent().unwrap();
    let mut demo = scratch.command(project("scripts/demo"));
    let printed = demo.env("TMPDIR", scratch.root()).arg("--programs").arg(programs).arg("60").succeeds().stdout;
    assert_eq!(printed.matches("60 objects for gfx90a").count(), 2, "{printed}");
    assert_eq!(scratch.names(), [""; 0]);
}
