//! SYCL images, in the layouts that Intel's compilers write, through every linker.

use super::fixtures::{LINKERS, Project, assert_skipped, decompressed, listed};
use super::runtime::StandIn;
use crate::support::{Run, Scratch, llvm, noise, reference};

const COMPRESSED: u8 = 4;

/// The format and the bytes of each image. The second is too small to compress, and the last is native code.
fn images() -> [(u8, Vec<u8>); 4] {
    let spirv = |seed, repeats| [&[0x03, 0x02, 0x23, 0x07], &noise(seed, 60).repeat(repeats)[..]].concat();
    [(0, spirv(1, 501)), (0, spirv(2, 1)), (2, spirv(3, 300)), (1, spirv(4, 20))]
}

/// Assembles `NAME.o`, which registers [`images`] for the target `NAME` in records of that version.
fn assemble(scratch: &Scratch, name: &str, version: u16) {
    let mut source = String::new();
    let mut records = String::new();
    for (index, (format, bytes)) in images().into_iter().enumerate() {
        scratch.write(format!("image{index}"), &bytes);
        source += &format!(
            r#".section "__CLANG_OFFLOAD_BUNDLE__sycl-{name}", "a"
            .balign 16
            start{index}: .incbin "image{index}"
            .Lend{index}:
            .section .tgtimg, "aw"
            .balign 16
            .quad start{index}, {}
            "#,
            bytes.len()
        );
        let manifest = if version == 2 { "0, 0," } else { "" };
        records += &format!(".short {version}\n.byte 4, {format}\n.long 0\n");
        records += &format!(".quad name, name, name, {manifest} start{index}, .Lend{index}, 0, 0, 0, 0\n");
    }
    source += &format!(
        r#".section .rodata
        name: .asciz "{name}"
        .section .data.rel.ro, "aw"
        .balign 8
        records: {records}
        descriptor: .short 1, 4, 0, 0
        .quad records, 0, 0
        .text
        register: lea descriptor(%rip), %rdi
        jmp __sycl_register_lib@PLT
        .section .init_array, "aw"
        .balign 8
        .quad register
        .section .note.GNU-stack, ""
        "#
    );
    scratch.write(format!("{name}.s"), source);
    scratch.command("gcc").arg("-c").arg(format!("{name}.s")).succeeds();
}

fn link(scratch: &Scratch, runtime: &StandIn, flags: &str) {
    scratch.write("empty.c", "int main(void) { return 0; }");
    scratch.command(llvm(19, "clang")).words(flags).arg(&runtime.library).words("empty.c -o app").succeeds();
}

#[track_caller]
fn assert_compressed(registered: &[Vec<u8>]) {
    assert_eq!(
        registered.iter().step_by(2).map(|format| format[0]).collect::<Vec<_>>(),
        [COMPRESSED, 0, COMPRESSED, 1]
    );
    for (pair, (_, image)) in registered.chunks(2).zip(images()) {
        let is_compressed = pair[0] == [COMPRESSED];
        assert!(
            image
                == if is_compressed { zstd::bulk::decompress(&pair[1], image.len()).unwrap() } else { pair[1].clone() }
        );
    }
}

#[test]
fn images_are_compressed_whatever_linked_them() {
    let scratch = Scratch::new();
    let runtime = StandIn::sycl(&scratch, 9);
    for (linker, version) in LINKERS.into_iter().zip([2, 3, 3, 2]) {
        assemble(&scratch, "spir64", version);
        for form in ["-pie", "-no-pie"]
            .into_iter()
            .chain(["bfd", "lld"].contains(&linker).then_some("-Wl,-z,pack-relative-relocs"))
        {
            link(&scratch, &runtime, &format!("-fuse-ld={linker} {form} spir64.o"));
            let outcome = scratch.fatlink("compress app").succeeds();
            assert!(outcome.stdout.contains("1 file compressed"), "{linker} {form}: {outcome:?}");
            scratch.command("strip").arg("app").succeeds();
            assert_compressed(&runtime.registered(&mut scratch.command("./app")));
        }
    }
}

#[test]
fn objects_are_compressed_and_decompressed() {
    let scratch = Scratch::new();
    let runtime = StandIn::sycl(&scratch, 9);
    assemble(&scratch, "spir64", 2);
    scratch.fatlink("compress --oneapi 2025.3 spir64.o").succeeds();
    link(&scratch, &runtime, "spir64.o");
    assert_compressed(&runtime.registered(&mut scratch.command("./app")));
    assert_eq!(listed(&scratch, "app")[0]["size"], images()[0].1.len());
    scratch.fatlink("extract app -o out").succeeds();
    assert!(scratch.read("out/app.2.spir64.spv") == images()[2].1);

    scratch.fatlink("decompress spir64.o").succeeds();
    link(&scratch, &runtime, "spir64.o");
    let registered = runtime.registered(&mut scratch.command("./app"));
    assert!(registered.chunks(2).zip(images()).all(|(pair, (_, image))| pair[0] != [COMPRESSED] && pair[1] == image));
}

#[test]
fn two_sycl_targets_and_hip_shrink_in_one_file() {
    let project = Project::new((7, 0));
    let scratch = &project.scratch;
    let sycl = StandIn::sycl(scratch, 9);
    assemble(scratch, "spir64", 3);
    assemble(scratch, "spir64_gen", 3);
    std::fs::copy(&sycl.library, scratch.path("libsycl.so.9")).unwrap();
    // Both runtimes are one stand-in, and the first library answers for both.
    project.link("main.o one.o two.o spir64.o spir64_gen.o libsycl.so.9 -o app");
    let plain = project.registered("app");
    let before = super::fixtures::size(scratch, "app");
    scratch.fatlink("compress app").succeeds();
    assert!(super::fixtures::size(scratch, "app") < before - 370_000);
    let registered = project.registered("app");
    assert!(registered[..2].iter().map(|stored| decompressed(stored)).eq(plain[..2].to_vec()));
    assert_compressed(&registered[2..10]);
    assert_compressed(&registered[10..]);
}

#[test]
fn the_sycl_runtime_must_be_known_to_decompress() {
    let scratch = Scratch::new();
    assemble(&scratch, "spir64", 2);
    link(&scratch, &StandIn::sycl(&scratch, 7), "spir64.o");
    assert_skipped(&scratch, "compress --oneapi 2025.3", "app", "libsycl.so.7");
    link(&scratch, &StandIn::sycl(&scratch, 8), "spir64.o");
    assert_skipped(&scratch, "compress --rocm 7", "app", "--oneapi");
    assert_skipped(&scratch, "compress --oneapi 2025.2.1", "app", "2025.3 is the first");
    assert!(scratch.fatlink("compress --oneapi 2025.3 app").succeeds().stdout.contains("1 file compressed"));
    scratch.fatlink("verify --oneapi 2025.2 app").fails_with("is compressed, but oneAPI 2025.2 cannot");
}

#[test]
fn an_unknown_record_version_is_left_alone() {
    let scratch = Scratch::new();
    assemble(&scratch, "spir64", 9);
    link(&scratch, &StandIn::sycl(&scratch, 9), "spir64.o");
    assert_skipped(&scratch, "compress", "app", "registered in an unknown way");
}

#[test]
fn a_link_against_intels_own_runtime_needs_the_users_word() {
    let scratch = Scratch::new();
    assemble(&scratch, "spir64", 2);
    for (release, is_compressed) in [("", false), ("2025.2", false), ("2025.3", true)] {
        let mut link = scratch.fatlink("run --shim shim -- gcc -shared spir64.o -o library.so");
        link.arg(reference("dpctl/lib/libsycl.so")).env("FATLINK_ONEAPI", release).succeeds();
        assert_eq!(listed(&scratch, "library.so")[0]["compressed"], is_compressed, "{release}");
    }
}
