//! Which real tool a call reaches.

use std::env::join_paths;
use std::fs;
use std::os::unix::fs::symlink;

use super::{Builds, SHIM, with_shim};
use crate::support::{FATLINK, Run, llvm};

#[test]
fn the_search_follows_the_documented_order() {
    for (name, variable) in [("ld.lld", "FATLINK_LD"), ("clang-offload-bundler", "FATLINK_BUNDLER")] {
        let scratch = with_shim();
        let places = [
            format!("compiler/{name}"),
            format!("rocm/llvm/bin/{name}"),
            format!("rocm/lib/llvm/bin/{name}"),
            format!("other rocm/bin/{name}"),
            format!("path/{name}"),
            format!("path/{name}-22"),
            format!("path/{name}-9"),
        ];
        for place in &places {
            scratch.script(place, &format!("echo '{place}'"));
        }
        let list = |names: &[&str]| join_paths(names.iter().map(|name| scratch.path(name))).unwrap();
        let call = || {
            let mut command = scratch.tool(name);
            command.arg("--version").env("FATLINK_MODE", "forward");
            command.env("COMPILER_PATH", list(&[SHIM, "compiler"])).env("ROCM_PATH", list(&["rocm", "other rocm"]));
            command.env("PATH", list(&["the shim/bin", "path"]));
            command
        };

        assert_eq!(call().env(variable, format!("{name}-9")).succeeds().stdout.trim(), places[6]);
        call().env(variable, "/no/such/tool").fails_with(&format!("{variable}=/no/such/tool names no executable"));
        call().env(variable, FATLINK).fails_with("leads back to fatlink");
        for place in &places {
            assert_eq!(call().succeeds().stdout.trim(), place);
            fs::remove_file(scratch.path(place)).unwrap();
        }
        let error = call().fails_with(&format!("the real {name} is needed")).stderr;
        assert!(error.contains(&format!("set {variable}")) && error.lines().count() == 1, "{error}");
    }
}

#[test]
fn a_copy_of_fatlink_or_a_script_around_it_is_passed_over() {
    let scratch = with_shim();
    scratch.script("wrapper/ld.lld", &format!("'{}' \"$@\"", scratch.path(SHIM).join("ld.lld").display()));
    scratch.script("real/ld.lld", "echo real");
    fs::create_dir(scratch.path("copy")).unwrap();
    scratch.command("cp").arg(FATLINK).arg("copy/ld.lld").succeeds();

    let path = join_paths(["wrapper", "copy", "real"].map(|name| scratch.path(name))).unwrap();
    assert_eq!(scratch.tool("ld.lld").arg("-v").env("PATH", path).succeeds().stdout, "real\n");
}

#[test]
fn bitcode_never_reaches_an_older_lld() {
    let scratch = with_shim();
    scratch.write("k.cl", "kernel void k(global int *p) { *p = 1; }");
    let compile = "-target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -flto k.cl";
    scratch.command(llvm(22, "clang")).words(compile).words("-c -o k.o").succeeds();
    scratch.command(llvm(22, "llvm-ar")).words("rc k.a k.o").succeeds();
    let old = llvm(19, "ld.lld");
    let old_first = join_paths([old.parent().unwrap(), "/usr/bin".as_ref()]).unwrap();
    let used = || fs::canonicalize(scratch.last_call()["real_tool"].as_str().unwrap()).unwrap();

    for inputs in ["k.o -plugin-opt=mcpu=gfx90a", "k.o", "--whole-archive k.a -m elf64_amdgpu"] {
        scratch.tool("ld.lld").words("-shared -o k.co").words(inputs).env("PATH", &old_first).succeeds();
        assert_eq!(used(), llvm(22, "lld"));
    }
    let mut only_old = scratch.tool("ld.lld");
    only_old.words("-shared -o k.co k.o").env("PATH", old.parent().unwrap());
    only_old.fails_with("too old for bitcode from LLVM 22");

    for (version, other) in [(19, 22), (22, 19)] {
        let other = llvm(other, "ld.lld").with_file_name("");
        let mut clang = scratch.driver(llvm(version, "clang"));
        clang.words(compile).env("PATH", &other).env("ROCM_PATH", other.parent().unwrap()).succeeds();
        assert_eq!(used(), llvm(version, "lld"));
    }
}

#[test]
fn clang_gets_the_host_linker_that_it_would_have_chosen() {
    let scratch = with_shim();
    scratch.write("cross/lib/gcc/riscv64-linux-gnu/12/crtbegin.o", "");
    scratch.write("main.o", "");
    scratch.write("cross.txt", "--target=aarch64-linux-gnu");
    scratch.write("prefix/my.cfg", "# not -Bpath\n-B<CFGDIR>/../prefix\n");
    for linker in
        ["path/aarch64-linux-gnu-ld", "path/ld", "path/ld.mold", "prefix/ld", "cross/riscv64-linux-gnu/bin/ld"]
    {
        scratch.script(linker, &format!("echo {linker}"));
    }
    symlink(FATLINK, scratch.path("fatlink")).unwrap();

    let cases = [
        ("", "path/ld"),
        ("-fuse-ld=mold", "path/ld.mold"),
        ("-Bprefix", "prefix/ld"),
        ("--target=aarch64-linux-gnu", "path/aarch64-linux-gnu-ld"),
        ("@cross.txt", "path/aarch64-linux-gnu-ld"),
        ("--config=./cross.txt", "path/aarch64-linux-gnu-ld"),
        ("--config ./prefix/my.cfg", "prefix/ld"),
        ("--target=riscv64-unknown-linux-gnu --gcc-toolchain=cross", "cross/riscv64-linux-gnu/bin/ld"),
    ];
    for (flags, expected) in cases {
        for route in [None, Some(format!("-B{SHIM}")), Some("--ld-path=./fatlink".to_owned())] {
            let mut clang = scratch.command(llvm(22, "clang"));
            clang.args(&route).words(flags).arg("main.o").env("PATH", scratch.path("path")).env("FATLINK_LOG", "log");
            assert_eq!(clang.succeeds().stdout.trim(), expected, "{route:?} {flags}");
        }
    }
    // A configuration file's own -B comes before the shim's.
    assert_eq!(scratch.log("log").len(), 2 * cases.len() - 1);
}

#[test]
fn a_host_linker_in_the_override_gets_no_device_link() {
    let scratch = with_shim();
    scratch.write("k.o", include_bytes!("../../samples/kernel/assembled.o"));
    scratch.tool("ld.lld").words("-shared --gc-sections k.o").env("FATLINK_LD", "mold").succeeds();
    assert!(scratch.last_call()["real_tool"].to_string().contains("ld.lld"));
}
