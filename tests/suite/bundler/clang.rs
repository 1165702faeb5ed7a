//! Real clang builds HIP through the shim, in each mode in which it calls the bundler.

use std::path::Path;

use rayon::prelude::*;

use crate::support::{Run, Scratch, hip_flags, llvm};

// Without HIP's headers, which would take a second for each of dozens of compilations.
const DECLARATIONS: &str = r#"
struct dim3 { unsigned x, y, z; };
extern "C" int __hipPushCallConfiguration(dim3, dim3, unsigned long = 0, void * = 0);
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
"#;
const MAIN: &str = r#"
#include "declarations.h"
__attribute__((device)) int scale(int);
__attribute__((global)) void kernel(int *out) { *out = scale(*out); }
int main() {}
#ifndef __CLANG_RDC__
__attribute__((device)) int scale(int value) { return 3 * value; }
#endif
"#;
const LIBRARY: &str = "__attribute__((device)) int scale(int value) { return 3 * value; }";

/// A script in which `hipcc` is the compiler, and the text files or linked files whose device code it leaves.
const MODES: &[(&str, &[&str])] = &[
    ("hipcc -c main.hip", &["main.o"]),
    ("hipcc --cuda-device-only -c main.hip -o main.hipfb", &["main.hipfb"]),
    ("hipcc --offload-compress --offload-compression-level=5 main.hip -o app", &["app"]),
    ("hipcc -E main.hip >main.hipi; hipcc -c main.hipi", &["main.hipi", "main.o"]),
    ("hipcc -M main.hip >main.d", &["main.d"]),
    ("hipcc -fgpu-rdc -S main.hip -o main.s", &["main.s"]),
    ("hipcc --cuda-device-only -S -emit-llvm --gpu-bundle-output main.hip -o main.ll", &["main.ll"]),
    ("hipcc -fgpu-rdc -c -emit-llvm main.hip -o main.bc", &["main.bc"]),
    (
        "hipcc -fgpu-rdc -c main.hip library.hip; ar rc libscale.a library.o; echo 'int plain;' | cc -c -x c - -o plain.o
         hipcc -fgpu-rdc --hip-link main.o plain.o -L. -lscale -o app; ./app",
        &["app"],
    ),
    ("hipcc --offload-new-driver main.hip -o app", &["app"]),
    ("hipcc --offload-new-driver -fgpu-rdc main.hip library.hip -o app", &["app"]),
];

/// What a build leaves of its device code: a text or bitcode bundle whole, else each code object.
fn build(scratch: &Scratch, version: u32, script: &str, products: &[&str], shim: Option<&Path>) -> Vec<Vec<u8>> {
    // Both builds use one folder, since clang hashes a source's path into the names of its symbols.
    std::fs::remove_dir_all(scratch.root()).unwrap();
    for (name, text) in [("declarations.h", DECLARATIONS), ("main.hip", MAIN), ("library.hip", LIBRARY)] {
        scratch.write(name, text);
    }
    let flags =
        hip_flags(version).join(" ") + " -nogpuinc -nogpulib -O1 --offload-arch=gfx906 --offload-arch=gfx90a:xnack- -w";
    let hipcc = format!("hipcc() {{ \"$0\" {flags} \"$@\" -L/usr/lib -lamdhip64; }}");
    let mut shell = scratch.command("sh");
    shell.args(["-ec", &format!("{hipcc}\n{script}")]).arg(llvm(version, "clang++"));
    if let Some(shim) = shim {
        shell.env("COMPILER_PATH", shim).env("FATLINK_LOG", scratch.path("log"));
        shell.env("LD_LIBRARY_PATH", llvm(version, "../lib"));
        shell.env("PATH", format!("{}:{}", llvm(version, "").display(), std::env::var("PATH").unwrap()));
    }
    shell.succeeds();
    if shim.is_some() {
        let calls: Vec<_> = scratch.log("log").into_iter().filter(|call| call["tool"] == "bundler").collect();
        assert!(!calls.is_empty() && calls.iter().all(|call| call["route"] == "native"), "{script}: {calls:?}");
    }
    let device_code = |product: &&str| {
        if !["main.o", "main.hipfb", "app"].contains(product) {
            return vec![scratch.read(product)];
        }
        scratch.fatlink(&format!("extract {product} -o code")).succeeds();
        let files: Vec<_> = scratch.names().into_iter().filter(|name| name.starts_with("code/")).collect();
        assert_eq!(files.len(), 2, "{script}: {files:?}");
        files.iter().map(|name| scratch.read(name)).collect()
    };
    products.iter().flat_map(device_code).collect()
}

fn builds_like_the_stock_tools(version: u32) {
    let tools = Scratch::new();
    tools.fatlink("shim .").succeeds();
    // clang-linker-wrapper runs only the bundler that lies beside it.
    std::fs::copy(llvm(version, "clang-linker-wrapper"), tools.path("clang-linker-wrapper")).unwrap();
    MODES.par_iter().for_each(|(script, products)| {
        let scratch = Scratch::new();
        let [stock, ours] = [None, Some(tools.root())].map(|shim| build(&scratch, version, script, products, shim));
        assert!(stock == ours, "clang {version}: {script}");
    });
}

#[test]
fn clang_19_builds_like_the_stock_tools() {
    builds_like_the_stock_tools(19);
}

#[test]
fn clang_22_builds_like_the_stock_tools() {
    builds_like_the_stock_tools(22);
}
