//! The archives in `tests/archives`, which every release must open. They are never made again.

use super::describe;
use crate::shrink::fixtures::decompressed;
use crate::support::{Run, Scratch, project};

fn unpacked(name: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.fatlink("unpack -o tree").arg(project("tests/archives").join(name)).succeeds();
    scratch
}

#[test]
fn archives_of_version_1_restore_their_tree() {
    let expected = std::fs::read_to_string(project("tests/archives/v1-tree.txt")).unwrap();
    for name in ["v1-default.fatlink", "v1-smallest.fatlink"] {
        assert_eq!(describe(&unpacked(name).path("tree")), Vec::from_iter(expected.lines()), "{name}");
    }
}

/// The model's tables grow with a segment up to a limit, and only this archive reaches it.
/// It holds ten copies of one code object, which was linked from the generator's kernels.
#[test]
fn an_archive_of_version_1_with_the_largest_tables_restores_its_file() {
    let kernels = unpacked("v1-large.fatlink").read("tree/kernels");
    let first = &kernels[..1_408_912];
    assert!(first.starts_with(b"\x7fELF") && kernels == first.repeat(10));
}

/// It holds a bundle three times: plain, compressed and expanded, and with a wrong hash and so stored.
#[test]
fn an_expanded_archive_of_version_1_restores_its_content() {
    let scratch = unpacked("v1-expand.fatlink");
    let plain = scratch.read("tree/plain.co");
    assert!(plain.len() > 8192);
    assert!(decompressed(&scratch.read("tree/expanded.co")) == plain);
    assert!(decompressed(&scratch.read("tree/stored.co")) == plain);
    scratch.fatlink("verify tree/expanded.co").succeeds();
    scratch.fatlink("verify tree/stored.co").fails_with("hash");
}
