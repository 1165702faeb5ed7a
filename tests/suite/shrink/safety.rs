//! What a rewrite keeps.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use super::fixtures::{Project, assert_skipped, bundle, code_for, decompressed, llvm_compressed, size};
use crate::generator::GFX90A;
use crate::support::{Run, Scratch, noise};

fn fat(seed: u64, len: usize) -> Vec<u8> {
    bundle(&[("gfx90a", &noise(seed, len / 4).repeat(2)), ("gfx942", &noise(seed, len / 4).repeat(2))])
}

/// A file under three names, one of them not UTF-8, a link to it, a dangling link and a plain file.
fn tree(scratch: &Scratch) -> Vec<u8> {
    let original = fat(1, 100_000);
    let file = scratch.write("tree/lib dir/fat.1", &original);
    rustix::fs::setxattr(&file, "user.origin", b"test", rustix::fs::XattrFlags::empty()).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o2550)).unwrap();
    fs::hard_link(&file, scratch.path("tree/hard")).unwrap();
    fs::hard_link(&file, scratch.path(OsStr::from_bytes(b"tree/caf\xe9"))).unwrap();
    symlink("fat.1", scratch.path("tree/lib dir/fat")).unwrap();
    symlink("nowhere", scratch.path("tree/dangling")).unwrap();
    scratch.write("tree/readme", "text");
    fs::set_permissions(scratch.path("tree/lib dir"), Permissions::from_mode(0o750)).unwrap();
    original
}

#[track_caller]
fn assert_compressed_tree(root: &Path, original: &[u8]) {
    let file = root.join("lib dir/fat.1");
    assert!(decompressed(&fs::read(&file).unwrap()) == original);
    let metadata = file.metadata().unwrap();
    assert_eq!((metadata.mode() & 0o7777, metadata.nlink()), (0o2550, 3));
    assert_eq!(root.join("hard").metadata().unwrap().ino(), metadata.ino());
    let mut value = [0; 4];
    assert_eq!((rustix::fs::getxattr(&file, "user.origin", &mut value).unwrap(), &value), (4, b"test"));
    assert_eq!(fs::read_link(root.join("lib dir/fat")).unwrap(), Path::new("fat.1"));
    assert_eq!(fs::read_link(root.join("dangling")).unwrap(), Path::new("nowhere"));
    assert_eq!(root.join("lib dir").metadata().unwrap().mode() & 0o777, 0o750);
    assert_eq!(fs::read(root.join("readme")).unwrap(), b"text");
}

#[test]
fn modes_attributes_and_links_survive() {
    let scratch = Scratch::new();
    let original = tree(&scratch);
    let names = scratch.names();
    let report = scratch.fatlink("compress --rocm 6.2 tree tree/hard").succeeds().stdout;
    assert!(report.contains("1 file compressed;"), "{report}");
    assert_compressed_tree(&scratch.path("tree"), &original);
    assert_eq!(scratch.names(), names);
}

#[test]
fn a_copy_is_complete_and_the_original_untouched() {
    let scratch = Scratch::new();
    let original = tree(&scratch);
    for _ in 0..2 {
        scratch.fatlink("compress --rocm 6.2 tree -o new/copy").succeeds();
        assert_compressed_tree(&scratch.path("new/copy"), &original);
    }
    scratch.fatlink("compress --rocm 6.2 tree/hard -o single").succeeds();
    scratch.fatlink("compress tree/hard tree/readme -o several").succeeds();
    assert!(decompressed(&scratch.read("single")) == original && scratch.read("several/hard") == original);
    for output in ["tree", "tree/inside/deeper", "tree/hard"] {
        scratch.fatlink("compress --rocm 6.2 tree -o").arg(output).fails_with("is an input or lies inside one");
    }
    scratch.fatlink("compress tree/hard several/hard -o clash").fails_with("would both be written to 'clash/hard'");
    assert!(scratch.read("tree/hard") == original);
}

#[test]
fn links_that_were_not_named() {
    let scratch = Scratch::new();
    let original = fat(1, 100_000);
    fs::hard_link(scratch.write("lib/fat.1", &original), scratch.path("lib/beside")).unwrap();
    symlink("lib/fat.1", scratch.path("link")).unwrap();
    scratch.fatlink("compress --rocm 6.2 link").succeeds();
    assert!(scratch.path("link").is_symlink() && decompressed(&scratch.read("lib/beside")) == original);

    fs::hard_link(scratch.path("lib/fat.1"), scratch.path("elsewhere")).unwrap();
    assert_skipped(&scratch, "decompress", "lib/fat.1", "hard links elsewhere");

    let outside = scratch.write("outside/fat", &original);
    fs::create_dir(scratch.path("tree")).unwrap();
    symlink(&outside, scratch.path("tree/file")).unwrap();
    symlink(outside.parent().unwrap(), scratch.path("tree/directory")).unwrap();
    scratch.fatlink("compress --rocm 6.2 tree").succeeds();
    assert!(scratch.read("outside/fat") == original);
}

#[test]
fn a_dry_run_tells_the_real_saving_and_writes_nothing() {
    let project = Project::new((7, 0));
    let scratch = &project.scratch;
    project.link("main.o one.o two.o -o app");
    let (original, names) = (scratch.read("app"), scratch.names());
    let dry_run = scratch.fatlink("compress --dry-run app").succeeds().stdout;
    assert_eq!(scratch.fatlink("compress --dry-run app -o out/app").succeeds().stdout, dry_run);
    assert!(scratch.read("app") == original && scratch.names() == names);
    let lines = dry_run.split_inclusive('\n').filter(|line| !line.starts_with("As a download"));
    let expected = String::from_iter(lines).replace("Dry run, nothing written: ", "");
    assert_eq!(scratch.fatlink("compress app").succeeds().stdout, expected);
}

#[test]
fn threads_do_not_change_the_bytes() {
    let scratch = Scratch::new();
    scratch.write("fat", (1..6).flat_map(|seed| fat(seed, 4096 * 100 * seed as usize)).collect::<Vec<_>>());
    for threads in ["1", "3"] {
        scratch.fatlink("compress --rocm 6.2 fat -o").arg(threads).env("FATLINK_THREADS", threads).succeeds();
    }
    assert!(scratch.read("1") == scratch.read("3"));
}

#[test]
fn damaged_code_is_never_rewritten() {
    let scratch = Scratch::new();
    let mut damaged = llvm_compressed(19, "gfx90a", &code_for(GFX90A));
    damaged[16] ^= 1;
    scratch.write("tree/damaged", &damaged);
    scratch.write("tree/sound", fat(1, 10_000));
    for command in ["decompress", "compress --smallest --rocm 6.2"] {
        scratch.fatlink(command).arg("tree").fails_with("'tree/damaged': bundle 0: the content does not have the hash");
    }
    assert!(scratch.read("tree/damaged") == damaged && scratch.read("tree/sound").starts_with(b"CCOB"));
    scratch.fatlink("decompress tree -o copy").fails_with("'tree/damaged'");
    assert!(scratch.read("copy/damaged") == damaged);
}

#[test]
fn memory_does_not_grow_with_a_library_of_many_small_bundles() {
    let scratch = Scratch::new();
    scratch.write("fat", fat(1, 40_000));
    let wrapped = r#".section .hip_fatbin,"a"; .p2align 12; 1: .incbin "fat"
        .section .hipFatBinSegment,"aw"; .long 0x48495046, 1; .quad 1b, 0"#;
    scratch.write("many.s", format!(".rept 4000\n{wrapped}\n.endr\n"));
    scratch.command("gcc").words("-shared -nostdlib many.s -o many.so").succeeds();
    let peak = scratch.peak_memory("prune --keep gfx90a many.so -o pruned.so");
    assert!(peak < size(&scratch, "many.so") / 3, "{peak}");
}
