//! Builds `src/preload` twice: as the shared library that fatlink carries, and as code that fatlink itself calls.

use std::env;
use std::path::{Path, PathBuf};

const SHARED_SOURCES: [&str; 6] = ["environment.c", "files.c", "launch.c", "memory.c", "names.c", "program.c"];
const LIBRARY_SOURCES: [&str; 2] = ["hooks.c", "next.c"];

/// The library is loaded into many processes of a build, so it has no start-up code, few mappings and no libraries of
/// its own. Its imports then carry no symbol versions, and glibc and musl both satisfy them. A sanitizer would need its
/// runtime in every process; the tests build the sources with sanitizers themselves.
const LIBRARY_FLAGS: &str = "-shared -nostdlib -s -O2 -fno-lto -fno-sanitize=all -fvisibility=hidden \
    -Wl,-z,noseparate-code,--hash-style=gnu";

const HARDENING_FLAGS: &str = "-fstack-protector-strong -Wl,-z,relro,-z,now,-z,noexecstack,--build-id";
/// Not every compiler has these for every machine.
const OPTIONAL_HARDENING_FLAGS: [&str; 3] =
    ["-fstack-clash-protection", "-fcf-protection", "-mbranch-protection=standard"];

/// Windows gives the main thread 1 MiB of stack unless it is told otherwise. This is what Linux gives.
const STACK_SIZE: usize = 8 << 20;

fn main() {
    println!("cargo::rerun-if-changed=src/preload");
    match ["OS", "ENV"]
        .map(|part| env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap_or_default())
        .each_ref()
        .map(String::as_str)
    {
        ["linux", _] => build_preloaded_library(),
        ["windows", "msvc"] => println!("cargo::rustc-link-arg-bins=/STACK:{STACK_SIZE}"),
        ["windows", _] => println!("cargo::rustc-link-arg-bins=-Wl,--stack,{STACK_SIZE}"),
        _ => {}
    }
}

fn build_preloaded_library() {
    let source = |name: &&str| Path::new("src/preload").join(name);
    let mut build = cc::Build::new();
    // The C library's headers rule out null arguments that the kernel accepts.
    build.std("gnu11").flags(["-ffreestanding", "-fno-delete-null-pointer-checks"]).define("_GNU_SOURCE", None);
    for flag in OPTIONAL_HARDENING_FLAGS {
        build.flag_if_supported(flag);
    }

    let library = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR")).join("preload.so");
    let mut compiler = build.get_compiler().to_command();
    compiler.args(LIBRARY_FLAGS.split_whitespace()).args(HARDENING_FLAGS.split_whitespace());
    compiler.args(SHARED_SOURCES.iter().chain(&LIBRARY_SOURCES).map(source));
    let status = compiler.arg("-o").arg(library).status().expect("cannot start the C compiler");
    assert!(status.success(), "cannot build the preloaded library");

    build.files(SHARED_SOURCES.iter().chain(&["start.c"]).map(source)).compile("fatlink_launch");
}
