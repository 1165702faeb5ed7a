//! Builds `src/preload` twice: as the shared library that fatlink carries, and as code that fatlink itself calls.

use std::env;
use std::path::PathBuf;

const SHARED_SOURCES: [&str; 2] = ["src/preload/launch.c", "src/preload/program.c"];

/// The library is loaded into every process of a build, so it has no start-up code, few mappings and no libraries of
/// its own. Its imports then carry no symbol versions, and any C library satisfies them.
const LIBRARY_FLAGS: &str = "-shared -nostdlib -s -Os -fno-lto -fno-sanitize=all -fno-stack-protector \
    -fno-asynchronous-unwind-tables -fvisibility=hidden -U_FORTIFY_SOURCE \
    -Wl,-z,now,-z,norelro,-z,noseparate-code,-z,noexecstack,--hash-style=gnu,--build-id=none";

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
    let mut build = cc::Build::new();
    build.std("gnu11").flag("-ffreestanding").define("_GNU_SOURCE", None);

    let library = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR")).join("preload.so");
    let mut compiler = build.get_compiler().to_command();
    compiler.args(LIBRARY_FLAGS.split_whitespace()).args(SHARED_SOURCES).arg("src/preload/hooks.c");
    let status = compiler.arg("-o").arg(library).status().expect("cannot start the C compiler");
    assert!(status.success(), "cannot build the preloaded library");

    build.files(SHARED_SOURCES).compile("fatlink_launch");
}
