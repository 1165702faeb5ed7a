//! `fatlink build`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::compare::{assert_equivalent, assert_same_bytes, assert_smallest_of};
use super::{DEVICE, assemble, kernel_source, kernels, kernels_in_metadata, lld, unbundle};
use crate::generator::{GFX90A, GFX942, GFX1030, Gpu, Library};
use crate::support::{FATLINK, LLVM_VERSIONS, Run, Scratch, comgr_unbundle, llvm};

/// One line, and the old output intact.
#[track_caller]
fn is_refused(scratch: &Scratch, args: &str, message: &str) {
    scratch.write("out.co", "old");
    let before = scratch.names();
    let outcome = scratch.fatlink("build -o out.co").words(args).fails_with(message);
    assert_eq!((outcome.stderr.lines().count(), outcome.stdout.as_str()), (1, ""), "{outcome:?}");
    assert_eq!((scratch.read("out.co"), scratch.names()), (b"old".to_vec(), before));
}

#[test]
fn each_target_gets_the_code_object_that_lld_would_link() {
    let scratch = Scratch::new();
    let xnack_on = Gpu { name: "gfx942:xnack+", flags: GFX942.flags | 0x300 };
    let xnack_off = Gpu { name: "gfx942:xnack-", flags: GFX942.flags ^ 0x300 };
    let gpus = [GFX1030, GFX90A, xnack_on, xnack_off];
    let libraries = gpus.map(|gpu| Library::new(gpu, 0));
    for index in 0..160 {
        scratch.write(format!("mixed/{index:03}.o"), libraries[index % 4].kernel(index).object);
    }
    let outcome = scratch.fatlink("build mixed -o out.co").env("FATLINK_MODE", "native").succeeds();
    let start = "out.co: 160 objects for gfx1030, gfx90a, gfx942:xnack+, gfx942:xnack-: ";
    let size = format!("{:.1} kB out", scratch.read("out.co").len() as f64 / 1e3);
    assert!(outcome.stdout.starts_with(start) && outcome.stdout.contains(&size), "{outcome:?}");
    assert_eq!((outcome.stdout.lines().count(), outcome.stderr.as_str()), (1, ""));

    for (position, (gpu, library)) in gpus.iter().zip(&libraries).enumerate() {
        let indices = (position..160).step_by(4);
        lld(&scratch, "-shared -o theirs").args(indices.clone().map(|index| format!("mixed/{index:03}.o"))).succeeds();
        let code = comgr_unbundle(&scratch.path("out.co"), &format!("{DEVICE}{}", gpu.name)).unwrap();
        assert_equivalent(&code, &scratch.read("theirs"));
        assert_eq!(kernels_in_metadata(&code), indices.map(|index| library.kernel(index).name).collect::<Vec<_>>());
        for version in LLVM_VERSIONS {
            assert_same_bytes(gpu.name, &unbundle(&scratch, version, "out.co", gpu.name), &code);
        }
    }
    scratch.fatlink("build mixed -o alone.co").env("FATLINK_THREADS", "1").succeeds();
    assert_same_bytes("the output of one thread", &scratch.read("alone.co"), &scratch.read("out.co"));
}

#[test]
fn a_plain_bundle_is_what_llvm_would_make_of_the_code() {
    let scratch = Scratch::new();
    let objects = kernels(&scratch, 0..100);
    scratch.fatlink("build kernels --no-compress -o out.co").env("FATLINK_ROCM", "6.1").succeeds();
    scratch.fatlink("ld -shared -o code").args(objects).succeeds();
    let args = format!("--type=o --bundle-align=4096 --targets=host-x86_64-unknown-linux-gnu,{DEVICE}gfx90a");
    let mut bundler = scratch.command(llvm(22, "clang-offload-bundler"));
    bundler.words(&args).words("--input=/dev/null --input=code --output=theirs.co").succeeds();
    assert_same_bytes("the bundle", &scratch.read("out.co"), &scratch.read("theirs.co"));
    scratch.fatlink("build kernels -o out.co").env("FATLINK_ROCM", "6.1").fails_with("--no-compress");
}

#[test]
fn levels_and_smallest_trade_time_for_size() {
    let scratch = Scratch::new();
    let objects = kernels(&scratch, 0..40);
    let sizes = ["--no-compress", "--compression-level -20", "", "--compression-level=19", "--smallest"].map(|flags| {
        scratch.fatlink("build kernels -o out.co").words(flags).succeeds();
        scratch.read("out.co").len()
    });
    assert!(sizes.is_sorted_by(|a, b| a > b), "{sizes:?}");
    lld(&scratch, "-shared -x -o theirs").args(objects).succeeds();
    assert_smallest_of(&unbundle(&scratch, 22, "out.co", "gfx90a"), &scratch.read("theirs"));
    let piped = scratch.fatlink("build kernels -o -").env("FATLINK_SMALLEST", "1").succeeds();
    assert_same_bytes("standard output", &piped.stdout_bytes, &scratch.read("out.co"));
}

#[test]
fn objects_directories_and_lists_name_the_same_kernels() {
    let scratch = Scratch::new();
    let library = Library::new(GFX90A, 0);
    let names: [&[u8]; 4] = [b"in/a.o", b"in/b's one.o", b"in/deep/c.o", b"in/\xff.o"];
    for (index, name) in names.into_iter().enumerate() {
        scratch.write(OsStr::from_bytes(name), library.kernel(index).object);
    }
    scratch.write("in/a.s", "not an object");
    scratch.fatlink("build -o expected.co").args(names.map(OsStr::from_bytes)).succeeds();

    scratch.write("lines", [b"\xef\xbb\xbf".as_slice(), &names.join(b"\r\n\r\n".as_slice())].concat());
    scratch.write("words", b"in/a.o \"in/b's one.o\"\n@inner");
    scratch.write("inner", b"in/deep in/\xff.o");
    for input in ["in", "@lines", "@words"] {
        scratch.fatlink("build -o out.co").arg(input).succeeds();
        assert_same_bytes(input, &scratch.read("out.co"), &scratch.read("expected.co"));
    }
}

#[test]
fn the_output_may_replace_an_input() {
    let scratch = Scratch::new();
    assemble(&scratch, "a.o", "", &kernel_source("a"));
    scratch.fatlink("build a.o -o a.o").succeeds();
    assert_eq!(kernels_in_metadata(&unbundle(&scratch, 19, "a.o", "gfx90a")), ["a"]);
}

#[test]
fn kernels_that_the_runtime_would_drop_are_refused() {
    let scratch = Scratch::new();
    let with = |name: &str, line: &str| kernel_source(name).replace("amdhsa.version: [1, 1]", line);
    assemble(&scratch, "a.o", "", &with("a", "amdhsa.version: [1, 1]\namdhsa.printf: ['1:0:a']"));
    assemble(&scratch, "b.o", "", &with("b", "amdhsa.version: [1, 2]"));
    assemble(&scratch, "c.o", "", &with("c", "amdhsa.version: [1, 1]\namdhsa.printf: ['1:0:c']"));
    for other in ["b.o", "c.o"] {
        lld(&scratch, "-shared -o linked a.o").arg(other).succeeds();
        assert_eq!(kernels_in_metadata(&scratch.read("linked")), ["a"]);
    }
    is_refused(&scratch, "a.o b.o", "metadata versions differ: 'a.o' has 1.1, but 'b.o' has 1.2");
    is_refused(&scratch, "a.o c.o", "'a.o' and 'c.o' both have printf metadata");
    lld(&scratch, "-r -o both.o a.o b.o").succeeds();
    is_refused(&scratch, "both.o", "metadata versions differ");

    // Each code object has its own metadata.
    assemble(&scratch, "b.o", "-mcpu=gfx942", &with("b", "amdhsa.version: [1, 2]"));
    scratch.fatlink("build a.o b.o -o out.co").succeeds();
}

#[test]
fn bad_input_is_named() {
    let scratch = Scratch::new();
    assemble(&scratch, "a.o", "", &kernel_source("a"));
    assemble(&scratch, "on.o", "-mcpu=gfx90a:xnack+", &kernel_source("on"));
    lld(&scratch, "-shared a.o -o linked.co").succeeds();
    let good = scratch.read("a.o");
    scratch.write("cut/k.o", &good[..500]);
    scratch.write("sources/a.s", "f(x)");
    scratch.write("blank", "\n\n");
    scratch.write("future.o", [&good[..48], &[0xee], &good[49..]].concat());
    for (args, message) in [
        ("a.o missing.o", "'missing.o': No such file or directory"),
        ("a.o @missing", "'missing': No such file or directory"),
        ("a.o @blank", "'blank': the list is empty"),
        ("a.o sources", "'sources': there is no *.o file"),
        ("a.o sources/a.s", "'sources/a.s': not an ELF file"),
        ("a.o cut", "'cut/k.o': truncated"),
        ("/bin/sh", "'/bin/sh': not made for an AMD GPU"),
        ("linked.co", "'linked.co': already linked"),
        ("future.o", "'future.o': made for GPU 0xee"),
        ("a.o a.o", "duplicate symbol: a, defined in 'a.o' and in 'a.o'"),
        ("on.o a.o", "conflicting targets: 'a.o' is for gfx90a and 'on.o' is for gfx90a:xnack+"),
    ] {
        is_refused(&scratch, args, message);
    }
}

#[test]
fn a_group_with_compiled_objects_is_linked_by_lld() {
    let scratch = Scratch::new();
    assemble(&scratch, "a.o", "", &kernel_source("a"));
    scratch.write("k.cl", "kernel void twice(global float *x) { x[0] *= 2; }");
    let mut clang = scratch.command(llvm(22, "clang"));
    clang.words("-target amdgcn-amd-amdhsa -mcpu=gfx1100 -nogpulib -O2 -c k.cl -o ./-k.o").succeeds();
    let build = || {
        let mut build = scratch.fatlink("build -o out.co -- a.o -k.o");
        build.env("FATLINK_LD", llvm(22, "ld.lld"));
        build
    };
    build().env("FATLINK_MODE", "native").fails_with("the real ld.lld is needed ('-k.o': section ");
    for (mode, flags, gpu, object) in [("auto", "", "gfx1100", "./-k.o"), ("forward", "-x", "gfx90a", "a.o")] {
        build().env("FATLINK_MODE", mode).env("FATLINK_SMALLEST", flags.replace("-x", "1")).succeeds();
        lld(&scratch, "-shared -o theirs").words(flags).arg(object).succeeds();
        let (ours, theirs) = (unbundle(&scratch, 22, "out.co", gpu), scratch.read("theirs"));
        if flags.is_empty() { assert_same_bytes(gpu, &ours, &theirs) } else { assert_smallest_of(&ours, &theirs) }
    }
}

#[test]
fn a_terminal_shows_progress() {
    let scratch = Scratch::new();
    kernels(&scratch, 0..20);
    let mut terminal = scratch.command("script");
    terminal.env("TERM", "xterm").env("FATLINK", FATLINK);
    let shown = terminal
        .args(["-qec", "stty cols 80 rows 24; \"$FATLINK\" build kernels -o out.co", "/dev/null"])
        .succeeds()
        .stdout;
    assert!(["reading", "writing", "20 objects"].iter().all(|word| shown.contains(word)), "{shown}");
}

#[test]
fn generic_code_is_not_compressed_for_rocm_6() {
    let scratch = Scratch::new();
    assemble(&scratch, "a.o", "-mcpu=gfx11-generic -mcode-object-version=6", "");
    scratch.fatlink("build a.o -o out").env("FATLINK_ROCM", "6.3").fails_with("gfx11-generic");
    scratch.fatlink("build a.o -o out --no-compress").env("FATLINK_ROCM", "6.3").succeeds();
    scratch.fatlink("build a.o -o out").env("FATLINK_ROCM", "7.0").succeeds();
}
