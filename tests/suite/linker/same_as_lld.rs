//! Links that are done natively, each beside lld's.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use fastrand::Rng;

use super::compare::{Elf, assert_equivalent, assert_same_bytes};
use super::{assemble, kernel_source, kernels, link_like_lld, lld, native};
use crate::generator::{GFX90A, Library};
use crate::support::{Run, Scratch, llvm};

#[test]
fn generated_kernels_under_each_set_of_flags() {
    let scratch = Scratch::new();
    let inputs = kernels(&scratch, 0..150);
    for kind in ["-shared", "-r"] {
        for flags in ["", "--no-undefined --build-id", "-x", "--build-id=md5 --discard-all", "-m elf64_amdgpu"] {
            link_like_lld(&scratch, &format!("{kind} {flags}"), &inputs);
        }
    }
}

#[test]
fn every_size_of_the_hash_tables() {
    let scratch = Scratch::new();
    let inputs = kernels(&scratch, 0..44);
    for count in [1, 2, 3, 4, 5, 6, 10, 11, 21, 22, 43, 44] {
        link_like_lld(&scratch, "-shared", &inputs[..count]);
    }
}

#[test]
fn tensiles_empty_and_one_line_probes() {
    let scratch = Scratch::new();
    let gpus = ["gfx803", "gfx90a:xnack-", "gfx942:sramecc+", "gfx1100", "gfx11-generic"];
    for (gpu, source) in gpus.into_iter().flat_map(|gpu| [(gpu, ""), (gpu, "s_nop 0")]) {
        let version = if gpu.ends_with("generic") { 6 } else { 5 };
        assemble(&scratch, "probe.o", &format!("-mcpu={gpu} -mcode-object-version={version}"), source);
        let flags = "--no-undefined -shared -plugin-opt=mcpu=gfx90a -plugin-opt=-mattr=+wavefrontsize64";
        link_like_lld(&scratch, flags, &["probe.o"]);
    }
    native(&scratch, "-shared probe.o").succeeds();
    assert_eq!(scratch.read("a.out"), scratch.read("ours"));
}

/// An object with the known sections in any order, size and alignment, or without them, and with
/// relocations against its own symbols and the next object's.
fn random_source(random: &mut Rng, index: usize, next: usize) -> String {
    let mut blocks = vec![format!(".text\n.protected code{index}\n.globl code{index}\ncode{index}:")];
    for item in 0..random.usize(..7) {
        let section = [".text", ".section .rodata,\"a\"", ".section .note,\"a\",@note"][random.usize(..3)];
        let (align, size) = match section {
            ".text" => (random.usize(..=12), [0, 4, 60, 4096][random.usize(..4)]),
            _ if section.contains("note") => (2, 12 * random.usize(..3)),
            _ => (random.usize(..=12), [0, 1, 60, 4096][random.usize(..4)]),
        };
        let label = match random.usize(..4) {
            0 => format!("shared{item}"),
            1 => format!(".Lunnamed{item}"),
            2 => format!("own{index}_{item}"),
            _ => {
                blocks.push(format!(".globl global{index}_{item}\n.type global{index}_{item},@object"));
                format!("global{index}_{item}")
            }
        };
        blocks.push(format!("{section}\n.p2align {align}\n{label}:\n.fill {size},1,{}", u8::from(align != 2)));
        let target = if label.starts_with("global") || random.bool() { format!("code{next}") } else { label };
        if random.bool() {
            let site = [".text", ".section .rodata,\"a\""][random.usize(..2)];
            blocks.push(format!("{site}\n.quad {target}@rel64+{}", random.i32(-64..64)));
        }
    }
    let extras = [".file \"kernel.s\"", ".set constant, 7", ".globl unused", ".section .note.GNU-stack,\"\""];
    blocks.extend(extras.into_iter().filter(|_| random.usize(..3) == 0).map(String::from));
    random.shuffle(&mut blocks);
    blocks.iter().fold(String::new(), |mut source, block| {
        writeln!(source, "{block}").unwrap();
        source
    })
}

#[test]
fn random_assembled_objects() {
    let scratch = Scratch::new();
    for seed in 0..40 {
        println!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let count = random.usize(1..=4);
        let inputs: Vec<String> = (0..count).map(|index| format!("{index}.o")).collect();
        for (index, name) in inputs.iter().enumerate() {
            scratch.write("random.s", random_source(random, index, (index + 1) % count));
            let mut assembler = scratch.command(llvm(22, "llvm-mc"));
            assembler.words("-triple=amdgcn-amd-amdhsa -mcpu=gfx90a -filetype=obj random.s -o").arg(name).succeeds();
        }
        let flags = ["", "-x", "--build-id", "-x --build-id=fast"][random.usize(..4)];
        link_like_lld(&scratch, &format!("-shared {flags}"), &inputs);
        link_like_lld(&scratch, &format!("-r {flags}"), &inputs);
        std::fs::rename(scratch.path("ours"), scratch.path("partial.o")).unwrap();
        link_like_lld(&scratch, ["-shared", "-r"][random.usize(..2)], &["partial.o"]);
    }
}

#[test]
fn objects_without_code() {
    let scratch = Scratch::new();
    assemble(&scratch, "data.o", "", ".section .rodata,\"a\"\n.globl table\ntable: .quad 1");
    scratch.command(llvm(22, "llvm-objcopy")).words("--remove-section=.text data.o").succeeds();
    link_like_lld(&scratch, "-shared", &["data.o"]);
    link_like_lld(&scratch, "-r", &["data.o"]);
}

#[test]
fn feature_settings_merge_or_clash_as_in_lld() {
    let scratch = Scratch::new();
    let mut library = Library::new(GFX90A, 0);
    library.tiny = true;
    let mut outcomes = [0, 0];
    for (shift, pair) in [8, 10].into_iter().flat_map(|shift| (0..16).map(move |pair| (shift, pair))) {
        for (index, setting) in [pair / 4, pair % 4].into_iter().enumerate() {
            library.gpu.flags = GFX90A.flags & !(3 << shift) | setting << shift;
            scratch.write(format!("{index}.o"), library.kernel(index).object);
        }
        let theirs = lld(&scratch, "-shared 0.o 1.o").outcome();
        outcomes[theirs.code.unwrap() as usize] += 1;
        match theirs.stderr.split(": ").find(|part| part.starts_with("incompatible")) {
            Some(words) => drop(native(&scratch, "-shared 0.o 1.o").fails_with(words)),
            None => link_like_lld(&scratch, "-shared", &["0.o", "1.o"]),
        }
    }
    assert_eq!(outcomes, [18, 14]);
}

#[test]
fn batches_by_either_linker_give_the_bytes_of_a_direct_link() {
    let scratch = Scratch::new();
    let inputs = kernels(&scratch, 0..61);
    native(&scratch, "-r -o ours_0.o").args(&inputs[..30]).succeeds();
    lld(&scratch, "-r -o theirs.co.raw.1").args(&inputs[30..60]).succeeds();
    let batched = [scratch.path("ours_0.o"), scratch.path("theirs.co.raw.1"), inputs[60].clone()];
    link_like_lld(&scratch, "-shared --build-id=sha1", &batched);
    native(&scratch, "-shared --build-id=sha1 -o direct").args(&inputs).succeeds();
    assert_same_bytes("the output", &scratch.read("ours"), &scratch.read("direct"));
    lld(&scratch, "-shared --build-id=sha1 -o direct").args(&inputs).succeeds();
    assert_same_bytes("lld's output", &scratch.read("theirs"), &scratch.read("direct"));
}

#[test]
fn threads_do_not_change_the_output() {
    let scratch = Scratch::new();
    let inputs = kernels(&scratch, 0..600);
    link_like_lld(&scratch, "-shared --build-id", &inputs);
    native(&scratch, "-shared --build-id -o alone").env("FATLINK_THREADS", "1").args(&inputs).succeeds();
    assert_same_bytes("the output", &scratch.read("alone"), &scratch.read("ours"));
}

#[test]
fn more_objects_than_a_process_may_map_or_open() {
    let scratch = Scratch::new();
    assemble(&scratch, "a.o", "", &kernel_source("a"));
    // Without globals it can be named any number of times.
    assemble(&scratch, "small.o", "", "label: s_nop 0");
    let mut large = scratch.read("small.o");
    large.resize(300_000, 0);
    scratch.write("large.o", large);
    for name in ["small", "large"] {
        scratch.write(name, format!("{name}.o\n").repeat(70_000) + "a.o");
    }
    native(&scratch, "-shared @large -o ours").succeeds();
    lld(&scratch, "-shared @small -o theirs").succeeds();
    assert_equivalent(&scratch.read("ours"), &scratch.read("theirs"));
}

#[test]
fn build_ids_are_hashed_as_lld_hashes_them() {
    fn expected(file: &[u8], digest: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
        let mut blank = file.to_vec();
        blank[Elf::parse(file).build_id()].fill(0);
        digest(&blank.chunks(1 << 20).flat_map(&digest).collect::<Vec<_>>())
    }
    let scratch = Scratch::new();
    let inputs = kernels(&scratch, 0..150);
    for (kind, size) in [("", 20), ("=sha1", 20), ("=tree", 20), ("=md5", 16), ("=fast", 8)] {
        link_like_lld(&scratch, &format!("-shared --build-id{kind}"), &inputs);
        let digest = |bytes: &[u8]| match size {
            8 => xxhash_rust::xxh3::xxh3_64(bytes).to_le_bytes().to_vec(),
            _ => blake3::hash(bytes).as_bytes()[..size].to_vec(),
        };
        for file in [scratch.read("theirs"), scratch.read("ours")] {
            assert!(file.len() > 2 << 20);
            assert_eq!(file[Elf::parse(&file).build_id()], expected(&file, digest), "--build-id{kind}");
        }
    }
}

#[test]
fn build_ids_that_are_no_hash() {
    let scratch = Scratch::new();
    let inputs = kernels(&scratch, 0..2);
    let id_from = |flags: &str| {
        link_like_lld(&scratch, &format!("-shared {flags}"), &inputs);
        let file = scratch.read("ours");
        file[Elf::parse(&file).build_id()].to_vec()
    };
    assert_eq!(id_from("--build-id=0x01aBff"), [1, 0xab, 0xff]);
    assert_eq!(id_from("--build-id --build-id=none"), [0; 0]);
    assert_ne!(id_from("--build-id=uuid"), id_from("--build-id=uuid"));
}

#[test]
fn smallest_drops_local_symbols() {
    let scratch = Scratch::new();
    let inputs = kernels(&scratch, 0..5);
    native(&scratch, "-shared -o ours").env("FATLINK_SMALLEST", "1").args(&inputs).succeeds();
    lld(&scratch, "-shared -o theirs").args(&inputs).succeeds();
    super::compare::assert_smallest_of(&scratch.read("ours"), &scratch.read("theirs"));
}

#[test]
fn icf_folds_what_lld_folds() {
    let scratch = Scratch::new();
    let other = |name| kernel_source(name).replace(", 16\nLoop", ", 17\nLoop");
    let aligned = kernel_source("e").replace(".p2align 8", ".p2align 9");
    let sources = [other("a"), kernel_source("b"), other("c"), kernel_source("d"), aligned];
    let inputs = ["a.o", "b.o", "c.o", "d.o", "e.o"];
    inputs.iter().zip(sources).for_each(|(name, source)| assemble(&scratch, name, "", &source));
    let sizes = ["--icf=all", "-icf=all -x --build-id", "--icf=all --icf=none"].map(|flags| {
        link_like_lld(&scratch, &format!("-shared {flags}"), &inputs);
        Elf::parse(&scratch.read("ours")).contents(".text").len()
    });
    assert!(sizes[0] == sizes[1] && sizes[0] < sizes[2], "{sizes:?}");
    for flags in ["-shared --icf=safe", "-shared --icf all", "-r --icf=all"] {
        native(&scratch, flags).args(inputs).fails_with("--icf");
    }
}

#[test]
fn outputs_get_llds_modes_and_replace_a_link() {
    let scratch = Scratch::new();
    let inputs = kernels(&scratch, 0..1);
    for kind in ["-r", "-shared"] {
        scratch.write("cached", "old");
        scratch.command("sh").args(["-c", "ln -sf cached ours; ln -sf cached theirs"]).succeeds();
        link_like_lld(&scratch, kind, &inputs);
        let [ours, theirs] = ["ours", "theirs"].map(|name| scratch.path(name).metadata().unwrap().permissions().mode());
        assert_eq!((ours, scratch.read("cached")), (theirs, b"old".into()), "{kind}");
    }
}

#[test]
fn the_output_may_be_an_input_a_pipe_or_oddly_named() {
    let scratch = Scratch::new();
    assemble(&scratch, "a.o", "", &kernel_source("a"));
    link_like_lld(&scratch, "-shared --build-id", &["a.o"]);
    let expected = scratch.read("ours");
    assert_eq!(native(&scratch, "-shared --build-id a.o -o -").succeeds().stdout_bytes, expected);

    let odd = std::ffi::OsStr::from_bytes(b"a b=\xff\n.o");
    scratch.write(odd, scratch.read("a.o"));
    native(&scratch, "-shared --build-id -o").args([odd, odd]).succeeds();
    assert_eq!(scratch.read(odd), expected);
}
