//! At the same level, our output is at most 10% larger than LLVM's, whatever the input.

use fastrand::Rng;

use super::{GFX90A, on_gfx90a};
use crate::support::{Run, Scratch, llvm};

const MAGIC: &[u8] = b"CCOB";

/// Random bytes out of the highest `count` values.
fn letters(random: &mut Rng, count: u32, size: usize) -> Vec<u8> {
    (0..size).map(|_| !(random.u32(..count) as u8)).collect()
}

/// At least `size` bytes, in pieces from `next`.
fn joined(size: usize, mut next: impl FnMut() -> Vec<u8>) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < size {
        bytes.extend(next());
    }
    bytes
}

fn text(random: &mut Rng, size: usize, common_word: &[u8]) -> Vec<u8> {
    let mut words = Vec::from_iter((0..3000).map(|index| letters(random, 26, 2 + index % 8)));
    words.extend(vec![common_word.to_vec(); 300]);
    joined(size, || [&words[random.usize(..words.len())][..], b" "].concat())
}

/// Content with no long copies in it.
fn material(random: &mut Rng, kind: usize, size: usize) -> Vec<u8> {
    match kind {
        0 => letters(random, 256, size),
        1 => letters(random, 128, size),
        2 => joined(size, || vec![random.u8(..64), 0]),
        3 => text(random, size, b"the"),
        4 => joined(size, || vec![random.u8(..); random.usize(..40)]),
        _ => joined(size, || format!("{}\n", random.u32(..1 << 20)).into_bytes()),
    }
}

#[track_caller]
fn assert_close_to_llvm(name: &str, payload: &[u8], level: i32) {
    let scratch = Scratch::new();
    scratch.write("raw", payload);
    let compress = format!("-compress -compression-level={level} -input=raw");
    on_gfx90a(&scratch, &format!("{compress} -output=ours")).succeeds();
    let real = |line: &str| {
        let line = format!("-type=bc -targets={GFX90A} {line}");
        scratch.command(llvm(22, "clang-offload-bundler")).words(&line).succeeds()
    };
    real(&format!("{compress} -output=theirs"));
    assert!(real("-unbundle -input=ours -output=-").stdout_bytes == payload, "{name} at level {level}");
    let (ours, theirs) = (scratch.read("ours"), scratch.read("theirs").len());
    assert_eq!(memchr::memmem::rfind(&ours, MAGIC), Some(0), "{name} at level {level}");
    assert!(ours.len() <= theirs + theirs / 10 + 40, "{name} at level {level}: {} against {theirs}", ours.len());
}

#[test]
fn a_copy_is_found_behind_megabytes_of_short_matches() {
    let mut random = Rng::with_seed(1);
    for kind in [1, 2, 3] {
        let original = material(&mut random, kind, 5 << 20);
        let shift = letters(&mut random, 256, 1 + kind);
        assert_close_to_llvm(&format!("kind {kind}"), &[&original[..], &shift, &original].concat(), 3);
    }
}

#[test]
fn pieces_of_any_length_are_found_in_any_material() {
    let mut random = Rng::with_seed(2);
    for kind in 0..6 {
        for (max_length, level, size) in
            [(100, 3, 1 << 20), (500, 3, 1 << 20), (20_000, 3, 1 << 20), (500, 16, 1 << 17)]
        {
            let original = material(&mut random, kind, size);
            let pieces = joined(2 * size, || {
                original[random.usize(..size - max_length)..][..random.usize(..max_length)].to_vec()
            });
            assert_close_to_llvm(&format!("kind {kind}, up to {max_length}"), &[original, pieces].concat(), level);
        }
    }
}

#[test]
fn the_magic_costs_little_however_often_it_occurs() {
    let mut random = Rng::with_seed(3);
    let mut record = |size: usize| [MAGIC, &letters(&mut random, 256, size)].concat();
    let mut payloads = Vec::from([0, 28, 4092].map(|size| record(size).repeat(400_000 / (size + 4))));
    payloads.extend([MAGIC.repeat(5000), joined(300_000, || record(100))]);
    payloads.push([record(70_000), record(140_000), text(&mut random, 300_000, MAGIC)].concat());
    for (index, payload) in payloads.iter().enumerate() {
        for level in [1, 3, 9, 19] {
            assert_close_to_llvm(&format!("payload {index}"), payload, level);
        }
    }
}
