//! The compressed container: every form that others write, and every reader of what we write.

use std::io::Write;
use std::path::PathBuf;

use super::{GFX90A, HOST, on_gfx90a};
use crate::generator::{self, Library};
use crate::support::{LLVM_VERSIONS, Run, Scratch, comgr_unbundle, llvm, noise, reference};

fn device_code(kernels: u32) -> Vec<u8> {
    let library = Library::new(generator::GFX90A, 7);
    (0..kernels).flat_map(|index| library.kernel(index as _).object).collect()
}

fn md5_start(scratch: &Scratch, file: &str) -> [u8; 8] {
    u64::from_str_radix(&scratch.command("md5sum").arg(file).succeeds().stdout[..16], 16).unwrap().to_be_bytes()
}

fn container(format: u16, method: u16, raw_size: usize, hash: [u8; 8], body: &[u8]) -> Vec<u8> {
    let sizes = match format {
        1 => (raw_size as u32).to_le_bytes().to_vec(),
        2 => [24 + body.len() as u32, raw_size as u32].map(u32::to_le_bytes).concat(),
        _ => [32 + body.len() as u64, raw_size as u64].map(u64::to_le_bytes).concat(),
    };
    [b"CCOB", &format.to_le_bytes()[..], &method.to_le_bytes(), &sizes, &hash, body].concat()
}

#[track_caller]
fn assert_every_reader_finds(scratch: &Scratch, payload: &[u8]) {
    let bundle = scratch.read("bundle");
    assert!(memchr::memmem::find(&bundle[24..], b"CCOB").is_none());
    assert_eq!(zstd::zstd_safe::find_frame_compressed_size(&bundle[24..]), Ok(bundle.len() - 24));
    assert_eq!(bundle[8..12], (bundle.len() as u32).to_le_bytes());
    let unbundle = "-unbundle -input=bundle -output=-";
    assert!(on_gfx90a(scratch, unbundle).succeeds().stdout_bytes == payload);
    for version in LLVM_VERSIONS {
        let mut real = scratch.command(llvm(version, "clang-offload-bundler"));
        assert!(real.words(&format!("-type=o -targets={GFX90A} {unbundle}")).succeeds().stdout_bytes == payload);
    }
    assert!(comgr_unbundle(&scratch.path("bundle"), GFX90A).as_deref() == Some(payload));
}

#[test]
fn tensiles_command_works_in_each_of_its_spellings() {
    let scratch = Scratch::new();
    let payload = device_code(100);
    scratch.write("raw", &payload);
    for host in [HOST, "host-x86_64-unknown-linux"] {
        for device in [GFX90A, "hipv4-amdgcn-amd-amdhsa-unknown-gfx90a"] {
            let line = format!("--type=o --bundle-align=4096 --targets={host},{device} --input=/dev/null --input=raw");
            let outcome = scratch.fatlink(&format!("--compress {line} --output=bundle")).succeeds();
            assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("", ""));
            assert_every_reader_finds(&scratch, &payload);
            scratch.fatlink(&format!("{line} --output=plain")).succeeds();
            assert_eq!(scratch.read("bundle")[16..24], md5_start(&scratch, "plain"));
        }
    }
}

#[test]
fn the_magic_never_follows_the_header() {
    let scratch = Scratch::new();
    for (size, gap, level) in [(300, 50, 3), (100_000, 9_000, 3), (3 << 20, 100_003, 3), (400_000, 100_003, 19)] {
        let mut payload = noise(size as u64, size);
        (0..size - 4).step_by(gap).for_each(|at| payload[at..at + 4].copy_from_slice(b"CCOB"));
        // Letters that meet only among a block's literals, once the match between them is taken out.
        let repeated = payload[100..200].to_vec();
        payload.extend([b"CC", &repeated[..], b"OB", &noise(1, 50)].concat());
        scratch.write("raw", &payload);
        on_gfx90a(&scratch, &format!("-compress -compression-level={level} -input=raw -output=bundle")).succeeds();
        assert_every_reader_finds(&scratch, &payload);
    }
}

/// Gives the size of our bundle and of LLVM's.
fn sizes_on_any_threads(payload: &[u8], level: i32) -> (usize, usize) {
    let scratch = Scratch::new();
    scratch.write("raw", payload);
    let compress = format!("-compress -compression-level={level} -input=raw");
    on_gfx90a(&scratch, &format!("{compress} -output=bundle")).succeeds();
    on_gfx90a(&scratch, &format!("{compress} -output=alone")).env("FATLINK_THREADS", "1").succeeds();
    assert!(scratch.read("bundle") == scratch.read("alone"));
    assert_every_reader_finds(&scratch, payload);
    let line = format!("-type=bc -targets={GFX90A} {compress} -output=llvm");
    scratch.command(llvm(22, "clang-offload-bundler")).words(&line).succeeds();
    (scratch.read("bundle").len(), scratch.read("llvm").len())
}

#[test]
fn output_is_no_larger_than_llvms_and_the_same_on_any_threads() {
    for (level, kernels, noise_size) in [(3, 400, 3 << 20), (19, 100, 500_000)] {
        let random = noise(3, noise_size);
        for payload in [device_code(kernels), [&random[..], b"shift", &random].concat(), vec![0; 5 << 20]] {
            let (ours, theirs) = sizes_on_any_threads(&payload, level);
            assert!(ours <= theirs + theirs / 200 + 100, "level {level}: {ours} bytes against {theirs}");
        }
    }
}

#[test]
fn real_code_is_smaller_than_llvms_at_each_effort() {
    let directory = std::fs::read_dir(reference("cupy").join("cupy/random")).unwrap();
    let is_generator =
        |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with("_generator_api.cpython");
    let library = std::fs::read(directory.map(|entry| entry.unwrap().path()).find(is_generator).unwrap()).unwrap();
    let bundle = memchr::memmem::find(&library, b"__CLANG_OFFLOAD_BUNDLE__").unwrap();
    for level in [13, 16, 19, 22] {
        let (ours, theirs) = sizes_on_any_threads(&library[bundle + 4096..][..1_500_000], level);
        assert!(ours < theirs, "level {level}: {ours} bytes against {theirs}");
    }
}

#[test]
fn a_copy_is_found_after_the_near_chains_have_forgotten_it() {
    let random = noise(4, 300_000);
    let (ours, _) = sizes_on_any_threads(&[&random[..], &vec![0; 17_000_001], &random].concat(), 16);
    assert!(ours < random.len() + 2_000, "{ours} bytes");
}

#[test]
fn every_format_and_method_is_read_and_checked() {
    let scratch = Scratch::new();
    let payload = device_code(60);
    scratch.write("raw", &payload);
    on_gfx90a(&scratch, "-input=raw -output=plain").succeeds();
    let (plain, hash) = (scratch.read("plain"), md5_start(&scratch, "plain"));
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(&plain).unwrap();
    let frame = |part: &[u8]| zstd::encode_all(part, 1).unwrap();
    let skippable = b"\x50\x2a\x4d\x18\x04\0\0\0CCOB".to_vec();
    let several = [skippable.clone(), frame(&plain[..9]), skippable, frame(&plain[9..])].concat();
    for (method, body) in [(0, zlib.finish().unwrap()), (1, frame(&plain)), (1, several)] {
        for format in 1..=3 {
            let unbundle = |bundle: Vec<u8>| {
                scratch.write("bundle", bundle);
                on_gfx90a(&scratch, "-unbundle -input=bundle -output=-")
            };
            let sound = container(format, method, plain.len(), hash, &body);
            assert!(unbundle([&sound[..], &[0; 9], &sound].concat()).succeeds().stdout_bytes == payload);
            let outcome =
                unbundle(container(format, method, plain.len(), [0; 8], &body)).fails_with("is damaged (in 'bundle')");
            assert_eq!(outcome.stdout, "");
            unbundle(container(format, method, plain.len() + 1, hash, &body)).fails_with("the header claims");
            unbundle(sound[..sound.len() - 1].to_vec()).fails_with("Failed to decompress input");
        }
    }
}

#[test]
fn damage_that_llvm_hands_back_is_an_error_and_listing_does_not_reach_it() {
    let scratch = Scratch::new();
    scratch.write("raw", noise(5, 1 << 20));
    let line = format!("-type=o -targets={GFX90A} -compress -input=raw -output=bundle");
    for mut writer in [scratch.fatlink(""), scratch.command(llvm(22, "clang-offload-bundler"))] {
        writer.words(&line).succeeds();
        let mut bundle = scratch.read("bundle");
        bundle[900_000] ^= 1;
        scratch.write("bundle", bundle);
        on_gfx90a(&scratch, "-unbundle -input=bundle -output=out").fails_with("Failed to decompress input");
        assert_eq!(scratch.names(), ["bundle", "raw"]);
        assert_eq!(scratch.fatlink("-type=o -list -input=bundle").succeeds().stdout, format!("{GFX90A}\n"));
    }
}
