//! Links whose device code takes them past 2 GiB.

use std::fs;
use std::process::Command;

use super::{Builds, with_shim};
use crate::shrink::runtime::StandIn;
use crate::support::{Run, Scratch, llvm, noise};

const MIB: usize = 1 << 20;

/// `part.o`: what clang makes of a HIP source, with `payload` repeated as its device code. It has no global symbol.
fn hip_object(scratch: &Scratch, payload: &[u8], repeats: usize) {
    let id = "hipv4-amdgcn-amd-amdhsa--gfx90a";
    scratch.write("payload", payload);
    let source = format!(
        r#".section .hip_fatbin,"a"
        .p2align 12
        bundle: .ascii "__CLANG_OFFLOAD_BUNDLE__"
        .quad 1, 4096, {size}, {id_length}
        .ascii "{id}"
        .p2align 12
        .rept {repeats}
        .incbin "payload"
        .endr
        .section .hipFatBinSegment,"aw"
        .p2align 3
        wrapper: .long 0x48495046, 1
        .quad bundle, 0
        .text
        start: lea wrapper(%rip), %rdi
        jmp __hipRegisterFatBinary@PLT
        .section .init_array,"aw"
        .quad start
        .section .note.GNU-stack,"",@progbits
        "#,
        size = payload.len() * repeats,
        id_length = id.len(),
    );
    scratch.write("part.s", source);
    scratch.command("as").words("part.s -o part.o").succeeds();
    fs::remove_file(scratch.path("payload")).unwrap();
}

fn throwing_main(scratch: &Scratch) {
    scratch.write("main.cpp", "int main() { try { throw 5; } catch (int code) { return code - 5; } }");
    scratch.command("g++").words("-c main.cpp").succeeds();
}

fn link(mut driver: Command, runtime: &StandIn, linker: &str, inputs: &str) -> Command {
    driver.arg(format!("-fuse-ld={linker}")).words(inputs).arg(&runtime.library);
    driver.arg(format!("-Wl,-rpath,{},--dependency-file=deps,-Map=map", runtime.directory.display()));
    driver
}

fn assert_no_temporary_is_named(scratch: &Scratch, input: &str) {
    for report in ["deps", "map"].map(|name| scratch.text(name)) {
        assert!(report.contains(input) && !report.contains(".fatlink"), "{report}");
    }
}

#[test]
fn gnu_ld_and_lld_link_incompressible_code_past_2_gib_for_any_runtime() {
    let scratch = with_shim();
    let runtime = StandIn::hip(&scratch, (5, 7), &[]);
    throwing_main(&scratch);
    hip_object(&scratch, &noise(1, 25 * MIB), 1);
    // 2.2 GiB, which only a script and a thin archive name.
    let parts: Vec<_> = (0..90).map(|index| format!("part{index}.o")).collect();
    parts.iter().for_each(|name| fs::hard_link(scratch.path("part.o"), scratch.path(name)).unwrap());
    scratch.command("ar").words("rcT libthin.a").args(&parts[..45]).succeeds();
    scratch.write("rest.ld", format!("INPUT({})", parts[45..].join(" ")));
    let inputs = "main.o -L. -Wl,--whole-archive -lthin -Wl,--no-whole-archive rest.ld";

    let clang = llvm(22, "clang++");
    link(scratch.command(&clang), &runtime, "lld", inputs).fails_with("out of range");
    for linker in ["bfd", "lld"] {
        assert_eq!(link(scratch.driver(&clang), &runtime, linker, inputs).succeeds().stderr, "");
        assert!(fs::metadata(scratch.path("a.out")).unwrap().len() > 2250 * MIB as u64);
        scratch.command("./a.out").succeeds();
        assert_no_temporary_is_named(&scratch, "main.o");
        fs::remove_file(scratch.path("a.out")).unwrap();
    }
}

/// Zero-filled data stands in for most of the bytes, which takes no time to link.
fn inputs_just_past_2_gib(scratch: &Scratch) -> &'static str {
    throwing_main(scratch);
    // Each linker puts the device code behind one of the two references.
    let zeros = ".lcomm zeros, 1950 << 20\n.lcomm last, 4\nincl last(%rip)\n.section .early,\"a\"\n.long last - .\n";
    scratch.write("zeros.s", zeros);
    scratch.command("as").words("--noexecstack zeros.s -o zeros.o").succeeds();
    hip_object(scratch, &noise(2, MIB / 16), 16 * 70);
    scratch.command("ar").words("rc libpart.a part.o").succeeds();
    "main.o zeros.o part.o -L. -Wl,--whole-archive -lpart -Wl,--no-whole-archive"
}

#[test]
fn every_linker_links_what_compression_makes_fit() {
    let scratch = with_shim();
    let runtime = StandIn::hip(&scratch, (7, 0), &[]);
    let inputs = inputs_just_past_2_gib(&scratch);
    for linker in ["gold", "mold", "bfd", "lld"] {
        link(scratch.driver(llvm(22, "clang++")), &runtime, linker, inputs).succeeds();
        let bundles = runtime.registered(&mut scratch.command("./a.out"));
        assert!(bundles.len() == 2 && bundles.iter().all(|bundle| bundle.starts_with(b"CCOB")), "{linker}");
        assert!(scratch.read("a.out").len() < MIB, "{linker}");
        assert_eq!(scratch.last_call()["input_bytes"].as_u64().unwrap() / MIB as u64, 140, "{linker}");
        assert_no_temporary_is_named(&scratch, "libpart.a");
    }
}

#[test]
fn gold_and_mold_name_the_cause_and_the_remedy() {
    let scratch = with_shim();
    let runtime = StandIn::hip(&scratch, (5, 7), &[]);
    let inputs = inputs_just_past_2_gib(&scratch);
    for linker in ["gold", "mold"] {
        let error = link(scratch.driver("g++"), &runtime, linker, inputs).fails_with("146.8 MB of device code").stderr;
        for part in ["relocation", "2 GiB", "libamdhip64.so.5", "-fuse-ld=lld"] {
            assert!(error.contains(part), "{error}");
        }
    }
}
