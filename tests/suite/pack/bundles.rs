//! Bundles that are compressed before packing, or after unpacking.

use std::fs;

use super::{describe, round_trip, shell};
use crate::generator::{GFX90A, Library};
use crate::shrink::fixtures::{Project, bundle, code_for, code_object, compile_hip, llvm_compressed, size};
use crate::support::{LLVM_VERSIONS, Run, Scratch, comgr_unbundle, llvm};

const ID: &str = "hipv4-amdgcn-amd-amdhsa--gfx90a";

#[test]
fn compressed_bundles_are_stored_unless_expanded() {
    let scratch = Scratch::new();
    let code = code_object(&Library::new(GFX90A, 1), 12);
    for version in LLVM_VERSIONS {
        scratch.write(format!("tree/{version}.co"), llvm_compressed(version, "gfx90a", &code));
    }
    scratch.write("tree/after.txt", "text");
    scratch.write("tree/copy.co", scratch.read("tree/19.co"));
    let stored = round_trip(&scratch, "");
    let summary = scratch.fatlink("pack tree -o archive").succeeds().stdout;
    assert!(
        summary.contains("Stored 2 compressed bundles unchanged, at a cost of") && summary.contains("--expand"),
        "{summary}"
    );

    let summary = scratch.fatlink("pack tree --expand -o archive").succeeds().stdout;
    assert!(summary.contains("Expanded 2 bundles") && !summary.contains("Stored"), "{summary}");
    assert!(scratch.read("archive").len() < stored);
    scratch.fatlink("unpack archive -o expanded").succeeds();
    assert_eq!(scratch.read("expanded/after.txt"), b"text");
    assert!(scratch.read("expanded/copy.co") == scratch.read("expanded/19.co"));
    for version in LLVM_VERSIONS {
        let (old, new) = (scratch.read(format!("tree/{version}.co")), scratch.read(format!("expanded/{version}.co")));
        assert!(new[..8] == old[..8] && new.len() < old.len() + old.len() / 10, "its format or size changed");
        let flags = format!("--unbundle --type=o --targets={ID} --input=expanded/{version}.co --output=code");
        scratch.command(llvm(version, "clang-offload-bundler")).words(&flags).succeeds();
        assert!(scratch.read("code") == code);
    }
    assert!(comgr_unbundle(&scratch.path("expanded/19.co"), ID) == Some(code));
}

#[test]
fn a_damaged_bundle_is_never_expanded() {
    let scratch = Scratch::new();
    let mut bundle = llvm_compressed(19, "gfx90a", &code_for(GFX90A));
    scratch.write("tree/short.co", &bundle[..bundle.len() / 2]);
    bundle[16] ^= 1;
    scratch.write("tree/wrong-hash.co", &bundle);
    round_trip(&scratch, "--expand");
}

#[test]
fn a_bundle_with_no_content_is_never_expanded() {
    let scratch = Scratch::new();
    let frame = zstd::bulk::compress(b"", 1).unwrap();
    let sizes = [24 + frame.len() as u32, 0].map(u32::to_le_bytes);
    let hash = b"\xd4\x1d\x8c\xd9\x8f\x00\xb2\x04";
    scratch.write("tree/empty.co", [b"CCOB\x02\0\x01\0", sizes.as_flattened(), hash, &frame].concat());
    round_trip(&scratch, "--expand");
}

#[test]
fn expanded_bundles_go_back_into_their_program() {
    let project = Project::with((6, 2), &compile_hip(19, "--offload-compress"));
    let scratch = &project.scratch;
    fs::create_dir(scratch.path("tree")).unwrap();
    project.link("main.o one.o two.o -o tree/program");
    round_trip(scratch, "");
    let summary = scratch.fatlink("pack tree --expand -o archive").succeeds().stdout;
    assert!(summary.contains("Expanded 2 bundles"), "{summary}");
    scratch.fatlink("unpack archive -o expanded").succeeds();
    assert_eq!(size(scratch, "expanded/program"), size(scratch, "tree/program"));
    let code = project.code_objects("tree/program", "gfx90a");
    assert!(code.len() == 2 && project.code_objects("expanded/program", "gfx90a") == code);
    scratch.fatlink("verify expanded").succeeds();
}

#[test]
fn unpack_compresses_its_own_files_and_only_with_evidence() {
    let scratch = Scratch::new();
    let code = code_for(GFX90A);
    let plain = bundle(&[("gfx90a", &code)]);
    ["tree/top.co", "tree/sub/inner.co", "merged/mine.co", "outside.co"]
        .iter()
        .for_each(|name| drop(scratch.write(name, &plain)));
    shell(&scratch, "ln -s ../outside.co tree/link.co; touch -d @900 tree/top.co tree/sub").succeeds();
    scratch.fatlink("pack tree -o archive").succeeds();

    assert!(scratch.fatlink("unpack archive -o unsure --compress").succeeds().stdout.contains("--rocm"));
    assert_eq!(describe(&scratch.path("unsure")), describe(&scratch.path("tree")));
    for root in ["fresh", "merged"] {
        scratch.fatlink("unpack archive --compress --rocm 6.2 -o").arg(root).succeeds();
        for name in ["top.co", "sub/inner.co"] {
            assert!(size(&scratch, format!("{root}/{name}")) < plain.len() as u64 / 2);
        }
        assert_eq!(shell(&scratch, "stat -c %Y $1/top.co $1/sub").arg(root).succeeds().stdout, "900\n900\n");
    }
    assert!(comgr_unbundle(&scratch.path("merged/top.co"), ID) == Some(code));
    assert!(scratch.read("merged/mine.co") == plain && scratch.read("outside.co") == plain);
    for option in ["--rocm 6.2", "--smallest", "--strip-debug", "--self-inflating"] {
        assert_eq!(scratch.fatlink(&format!("unpack archive -o other {option}")).outcome().code, Some(2), "{option}");
    }
}
