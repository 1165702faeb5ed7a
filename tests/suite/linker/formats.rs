//! The functions that read code objects from bytes.

use fatlink::formats::kernel::{
    self, BuildId, LinkOptions, Metadata, NamePool, Object, OutputKind, Target, read_metadata, without_local_symbols,
};
use proptest::prelude::*;

use super::compare::{Elf, assert_same_bytes};
use super::{assemble, kernels, lld};
use crate::generator::{GFX90A, Library};
use crate::support::{LLVM_VERSIONS, Run, Scratch, llvm, seeded};

fn tiny_object(index: usize) -> Vec<u8> {
    let mut library = Library::new(GFX90A, 0);
    library.tiny = true;
    library.kernel(index).object
}

fn link_in_memory(files: &[Vec<u8>], kind: OutputKind, step: usize) -> anyhow::Result<Vec<u8>> {
    let pool = NamePool::default();
    let objects = files.iter().map(|file| Object::parse(file, "file".into(), true, &mut pool.workspace()));
    let objects = objects.collect::<anyhow::Result<_>>()?;
    let options = LinkOptions { kind, build_id: Some(BuildId::Xxh3), keep_locals: true };
    let image = kernel::link(objects, &pool.finish(), &options)?;
    let mut output = vec![0xff; image.size() as usize];
    for (index, chunk) in output.chunks_mut(step).enumerate() {
        image.read_at((index * step) as u64, chunk, |object, offset, buffer| {
            buffer.copy_from_slice(&files[object][offset as usize..][..buffer.len()]);
            Ok(())
        })?;
    }
    Ok(output)
}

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
            assert_eq!(Target::read(&scratch.read("empty.o")[..64]).unwrap().id().as_deref(), Some(name));
        }
    }
    assert!(seen.len() > 50, "{seen:?}");
}

#[test]
fn target_ids_name_the_features_that_are_set() {
    let scratch = Scratch::new();
    for id in ["gfx90a:xnack+", "gfx90a:sramecc-", "gfx942:sramecc+:xnack-"] {
        assemble(&scratch, "empty.o", &format!("-mcpu={id}"), "");
        assert_eq!(Target::read(&scratch.read("empty.o")).unwrap().id().as_deref(), Some(id));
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
    assert_eq!(read_metadata(&scratch.read("note.o")).unwrap(), [Metadata { version: Some([1, 2]), has_printf: true }]);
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

    for name in ["assembled", "compiled"] {
        let file = scratch.read(name);
        let stripped = without_local_symbols(&file).unwrap().unwrap();
        let (before, after) = (Elf::parse(&file), Elf::parse(&stripped));
        assert_same_bytes(name, &after.loaded_bytes(), &before.loaded_bytes());
        assert_eq!(after.section_names(), before.section_names());
        for section in before.section_names().into_iter().filter(|name| ![".symtab", ".strtab"].contains(name)) {
            assert_same_bytes(section, after.contents(section), before.contents(section));
        }
        assert_eq!(after.symbols(), before.symbols().into_iter().filter(|symbol| !symbol.is_local).collect::<Vec<_>>());
        assert_eq!(without_local_symbols(&stripped).unwrap(), None);
        scratch.write("stripped", &stripped);
        assert_eq!(scratch.command(llvm(22, "llvm-readelf")).words("--all stripped").succeeds().stderr, "");
    }

    lld(&scratch, "-shared --emit-relocs k.o -o numbered").succeeds();
    for name in ["k.o", "numbered"] {
        assert_eq!(without_local_symbols(&scratch.read(name)).unwrap(), None, "{name} refers to symbols by number");
    }
}

#[test]
fn every_truncation_is_an_error() {
    let object = tiny_object(0);
    for size in 0..object.len() {
        let error = link_in_memory(&[object[..size].to_vec()], OutputKind::Shared, 4096).unwrap_err();
        assert!(!error.is::<kernel::Unsupported>(), "{size}: {error}");
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn an_image_reads_the_same_in_steps_of_any_size(step in 1..700usize) {
        let files = [tiny_object(0), tiny_object(1)];
        let whole = link_in_memory(&files, OutputKind::Shared, usize::MAX).unwrap();
        prop_assert_eq!(link_in_memory(&files, OutputKind::Shared, step).unwrap(), whole);
    }

    #[test]
    fn damage_gives_an_error_or_a_readable_output(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let damaged = |mut file: Vec<u8>| {
            changes.iter().for_each(|(at, byte)| *at.get_mut(&mut file) = *byte);
            file
        };
        let files = [damaged(tiny_object(0)), tiny_object(1)];
        let _ = read_metadata(&files[0]);
        for kind in [OutputKind::Shared, OutputKind::Relocatable] {
            if let Ok(output) = link_in_memory(&files, kind, 4096) {
                prop_assert!(Elf::parse(&output).symbols().len() >= 3);
            }
        }
        let linked = damaged(link_in_memory(&files[1..], OutputKind::Shared, 4096).unwrap());
        if let Ok(Some(stripped)) = without_local_symbols(&linked) {
            prop_assert!(stripped.len() < linked.len());
        }
    }
}
