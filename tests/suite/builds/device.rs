//! Device links that go to the real lld stay exact.

use object::{Object, ObjectSection};

use super::{Builds, HIP_PRELUDE, LOG, with_shim};
use crate::support::{LLVM_VERSIONS, Run, Scratch, hip_flags, llvm};

fn forwarded_links(scratch: &Scratch) -> usize {
    scratch.log(LOG).iter().filter(|call| call["tool"] == "linker" && call["route"] == "forward").count()
}

#[test]
fn opencl_with_and_without_lto() {
    let scratch = with_shim();
    scratch.write("k.cl", "constant int t[] = {1, 2}; kernel void k(global int *p) { *p = t[*p]; }");
    for version in LLVM_VERSIONS {
        for flags in ["-O2", "-O2 -flto", "-g"] {
            let line = format!("-target amdgcn-amd-amdhsa -mcpu=gfx90a:xnack- -nogpulib k.cl {flags} -o");
            let theirs = scratch.command(llvm(version, "clang")).words(&line).arg("theirs").succeeds();
            assert_eq!(scratch.driver(llvm(version, "clang")).words(&line).arg("ours").succeeds(), theirs);
            scratch.assert_same("ours", "theirs");
        }
    }
    assert_eq!(forwarded_links(&scratch), 6);
}

#[test]
fn hip_with_profile_counters() {
    let scratch = with_shim();
    scratch.write("k.hip", format!("{HIP_PRELUDE} __global__ void k(int *p) {{ if (*p) *p += 1; }}"));
    let line =
        "--offload-arch=gfx90a -nogpulib -nogpuinc -cuid=fixed -O2 --offload-new-driver -fprofile-generate -c k.hip -o";
    scratch.command(llvm(22, "clang")).args(hip_flags(22)).words(line).arg("theirs").succeeds();
    scratch.driver(llvm(22, "clang")).args(hip_flags(22)).words(line).arg("ours").succeeds();
    assert_eq!(forwarded_links(&scratch), 1);

    let fat_binary = |name| {
        let bytes = scratch.read(name);
        object::File::parse(&*bytes).unwrap().section_by_name(".hip_fatbin").unwrap().data().unwrap().to_vec()
    };
    let ours = fat_binary("ours");
    assert!(ours == fat_binary("theirs"));
    for section in ["__llvm_prf_cnts", "__llvm_prf_data", "__llvm_prf_names"] {
        assert!(memchr::memmem::find(&ours, section.as_bytes()).is_some(), "{section}");
    }
}

#[test]
fn a_failing_device_link_fails_the_same_way() {
    let scratch = with_shim();
    scratch.write("k.cl", "void absent(void); kernel void k(void) { absent(); }");
    let clang = llvm(22, "clang");
    let target = "-target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib";
    scratch.command(&clang).words(target).words("-c k.cl").succeeds();
    let theirs = scratch.command(&clang).words(target).arg("k.o").fails_with("absent");
    assert_eq!(scratch.driver(&clang).words(target).arg("k.o").outcome(), theirs);
    assert_eq!(forwarded_links(&scratch), 1);
}

#[test]
fn smallest_drops_local_symbols_from_a_forwarded_link_too() {
    let scratch = with_shim();
    scratch.write("k.s", "local_label: s_endpgm");
    scratch.command(llvm(22, "clang")).words("-target amdgcn-amd-amdhsa -mcpu=gfx90a -g -c k.s").succeeds();
    for (smallest, kept) in [("0", true), ("1", false)] {
        scratch.tool("ld.lld").words("-shared k.o -o k.co").env("FATLINK_SMALLEST", smallest).succeeds();
        assert_eq!(scratch.command(llvm(22, "llvm-nm")).arg("k.co").succeeds().stdout.contains("local_label"), kept);
    }
    assert_eq!(forwarded_links(&scratch), 2);
}
