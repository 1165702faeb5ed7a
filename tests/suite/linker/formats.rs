//! What is read from a code object's header and notes, and dropping its local symbols.

use super::compare::{Elf, assert_same_bytes};
use super::{assemble, kernels, lld, unbundle};
use crate::shrink::fixtures::targets;
use crate::support::{LLVM_VERSIONS, Run, Scratch, llvm};

#[test]
fn every_processor_that_llvm_knows_has_its_name() {
    let scratch = Scratch::new();
    scratch.write("empty.s", "");
    let mut seen = std::collections::BTreeSet::new();
    for version in LLVM_VERSIONS {
        let assembler = |args: &str| {
            let mut command = scratch.command(llvm(version, "llvm-mc"));
            command.words("-triple=amdgcn-amd-amdhsa --amdhsa-code-object-version=6 empty.s").words(args).outcome()
        };
        let help = assembler("-mcpu=help").stderr;
        let names =
            help.lines().filter(|line| line.ends_with("processor.")).flat_map(|line| line.split_whitespace().next());
        for name in names.filter(|name| name.starts_with("gfx") && seen.insert(name.to_string())) {
            assert_eq!(assembler(&format!("-mcpu={name} -filetype=obj -o empty.o")).code, Some(0), "{name}");
            assert_eq!(targets(&scratch, "empty.o"), [name]);
        }
    }
    assert!(seen.len() > 50, "{seen:?}");
}

#[test]
fn target_ids_name_the_features_that_are_set() {
    let scratch = Scratch::new();
    for id in ["gfx90a:xnack+", "gfx90a:sramecc-", "gfx942:sramecc+:xnack-"] {
        assemble(&scratch, "empty.o", &format!("-mcpu={id}"), "");
        assert_eq!(targets(&scratch, "empty.o"), [id]);
    }
}

#[test]
fn the_version_is_found_past_values_of_every_kind() {
    let scratch = Scratch::new();
    let values: [&[u8]; 12] = [
        b"\xc0",
        b"\xcb12345678",
        b"\xd1\xff\x00",
        b"\xd6\x01abcd",
        b"\xc7\x02\x01ab",
        b"\xc5\x00\x01a",
        b"\xd9\x03abc",
        b"\xdc\x00\x02\x01\x91\xff",
        b"\xdf\x00\x00\x00\x01\x01\x02",
        b"\x81\xaeamdhsa.version\x92\x09\x09",
        &[[0x91; 5000].as_slice(), b"\x00"].concat(),
        b"\xa0",
    ];
    let mut map = b"\x8e\xadamdhsa.printf\x90".to_vec();
    for (key, value) in (0..).zip(values) {
        map.push(key);
        map.extend(value);
    }
    map.extend(b"\xaeamdhsa.version\x92\x01\x02");
    let bytes = map.iter().map(u8::to_string).collect::<Vec<_>>().join(",");
    let note = format!(".section .note,\"a\",@note\n.long 7,{},32\n.ascii \"AMDGPU\\0\\0\"\n.byte {bytes}", map.len());
    assemble(&scratch, "note.o", "", &format!("{note}\n.p2align 2"));
    scratch.fatlink("build note.o note.o -o out").fails_with("both have printf metadata");
    scratch.fatlink("build note.o -o out").args(kernels(&scratch, 0..1)).fails_with("'note.o' has 1.2, but");
}

#[test]
fn dropping_locals_keeps_all_else() {
    let scratch = Scratch::new();
    lld(&scratch, "-shared --build-id -o assembled").args(kernels(&scratch, 0..9)).succeeds();
    let source = "global int n; global int *global p = &n; global int one = 1;
        static __attribute__((noinline)) int next(int x) { return x + *p + one; }
        kernel void count(global int *x) { x[0] = next(x[1]); n++; }";
    scratch.write("k.cl", source);
    let mut clang = scratch.command(llvm(22, "clang"));
    clang.words("-target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -cl-std=CL2.0 -g -O1 -c k.cl").succeeds();
    lld(&scratch, "-shared k.o -o compiled").succeeds();

    let smallest = |name: &str| {
        scratch.fatlink("compress --smallest --rocm 6.2 -o wrapped").arg(name).succeeds();
        unbundle(&scratch, 22, "wrapped", "gfx90a")
    };
    for name in ["assembled", "compiled"] {
        let (file, stripped) = (scratch.read(name), smallest(name));
        let (before, after) = (Elf::parse(&file), Elf::parse(&stripped));
        super::compare::assert_smallest_of(&stripped, &file);
        for section in before.section_names().into_iter().filter(|name| ![".symtab", ".strtab"].contains(name)) {
            assert_same_bytes(section, after.contents(section), before.contents(section));
        }
        scratch.write("stripped", &stripped);
        assert_same_bytes("a second time", &smallest("stripped"), &stripped);
        assert_eq!(scratch.command(llvm(22, "llvm-readelf")).words("--all stripped").succeeds().stderr, "");
    }

    lld(&scratch, "-shared --emit-relocs k.o -o numbered").succeeds();
    assert_same_bytes("a file that refers to symbols by number", &smallest("numbered"), &scratch.read("numbered"));
}
