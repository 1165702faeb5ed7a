//! `list`, `extract` and `verify`.

use serde_json::json;

use super::fixtures::{GPUS, Project, bundle, code_for, code_object, listed, llvm_compressed};
use crate::generator::{GFX90A, GFX942, GFX1030, Library};
use crate::support::{Run, Scratch, llvm};

#[test]
fn list_shows_entries_then_totals() {
    let scratch = Scratch::new();
    scratch.write(
        "tree/fat",
        bundle(&[("gfx90a:xnack+", &[1; 2000]), ("gfx90a:xnack-", &[1; 1000]), ("gfx942", &[2; 1000])]),
    );
    scratch.write("tree/notes.txt", "CCOB is the magic of a compressed bundle");
    let expected = "\
tree/fat
  bundle  target               raw     stored
       0  gfx90a:xnack+     2.0 kB     2.0 kB
       0  gfx90a:xnack-     1.0 kB     1.0 kB
       0  gfx942            1.0 kB     1.0 kB

GPU     entries        raw     stored  share
gfx90a        2     3.0 kB     3.0 kB    75%  ███████████████████████
gfx942        1     1.0 kB     1.0 kB    25%  ████████
total         3     4.0 kB     4.0 kB
";
    assert_eq!(scratch.fatlink("list tree").succeeds().stdout, expected);
    let (_, shares) = expected.split_once("\n\n").unwrap();
    assert!(scratch.fatlink("list --totals tree").succeeds().stdout.contains(shares));
}

#[test]
fn json_has_an_object_for_each_entry() {
    let scratch = Scratch::new();
    let code = code_for(GFX90A);
    let stored = llvm_compressed(22, "gfx90a", &code);
    scratch.write("a \"b\"/packed", &stored);
    scratch.write("a \"b\"/bare", &code);
    let entry = |file: &str, stored_size: usize, compressed| {
        json!({"file": format!("a \"b\"/{file}"), "member": null, "bundle": 0, "id": "hipv4-amdgcn-amd-amdhsa--gfx90a",
            "target": "gfx90a", "size": code.len(), "stored_size": stored_size, "compressed": compressed})
    };
    assert_eq!(listed(&scratch, "a \"b\""), [entry("bare", code.len(), false), entry("packed", stored.len(), true)]);
}

#[test]
fn a_damaged_file_fails_and_the_others_are_still_listed() {
    let scratch = Scratch::new();
    let whole = bundle(&[("gfx90a", &[1; 2000])]);
    scratch.write("tree/cut", &whole[..5000]);
    scratch.write("tree/whole", whole);
    let outcome = scratch.fatlink("list tree").fails_with("'tree/cut': entry hipv4-amdgcn-amd-amdhsa--gfx90a claims");
    assert!(outcome.stdout.starts_with("tree/whole\n") && outcome.stderr.lines().count() == 1, "{outcome:?}");
    scratch.fatlink("list absent").fails_with("'absent': No such file or directory");
}

#[test]
fn extract_gives_what_llvm_objdump_does_even_after_compression() {
    let project = Project::new((7, 0));
    let scratch = &project.scratch;
    project.link("main.o one.o two.o -o app");
    scratch.command(llvm(22, "llvm-objdump")).words("--offloading app").succeeds();
    scratch.fatlink("extract app -o plain").succeeds();
    scratch.fatlink("compress app").succeeds();
    scratch.fatlink("extract app -o some --gpu gfx906,gfx1030").succeeds();
    for (index, gpu) in GPUS.into_iter().flat_map(|gpu| [(0, gpu), (1, gpu)]) {
        let expected = scratch.read(format!("app.{index}.hipv4-amdgcn-amd-amdhsa--{gpu}"));
        assert!(scratch.read(format!("plain/app.{index}.{gpu}.co")) == expected);
        assert!(gpu == "gfx90a" || scratch.read(format!("some/app.{index}.{gpu}.co")) == expected);
    }
    let count = |folder| scratch.path(folder).read_dir().unwrap().count();
    assert_eq!((count("plain"), count("some")), (6, 4));
    scratch
        .fatlink("extract app -o none --gpu gfx942")
        .fails_with("no code for gfx942; it has gfx1030, gfx906, gfx90a");
}

#[test]
fn names_from_a_file_stay_inside_the_directory() {
    let scratch = Scratch::new();
    let long = format!("gfx{}", "9".repeat(400));
    scratch.write(
        "in/sub/fat",
        bundle(&[("gfx/../../up", b"1"), ("gfx90a", b"2"), ("hip-amdgcn-amd-amdhsa--gfx90a", b"3"), (&long, b"4")]),
    );
    scratch.write("precious", "kept");
    std::fs::create_dir_all(scratch.path("out/sub")).unwrap();
    std::os::unix::fs::symlink("../../precious", scratch.path("out/sub/fat.0.gfx90a.bin")).unwrap();
    scratch.fatlink("extract in -o out").succeeds();
    let written: Vec<_> = scratch.names().into_iter().filter(|name| name.ends_with(".bin")).collect();
    assert!(written.iter().all(|name| name.starts_with("out/sub/fat.0.")), "{written:?}");
    let mut contents: Vec<_> = written.iter().flat_map(|name| scratch.read(name)).collect();
    contents.sort();
    assert_eq!((&contents[..], &scratch.read("precious")[..]), (&b"1234"[..], &b"kept"[..]));
}

#[track_caller]
fn assert_fault(bytes: &[u8], fault: &str) {
    let scratch = Scratch::new();
    scratch.write("file", bytes);
    let outcome = scratch.fatlink("verify file").fails_with(fault);
    assert!(outcome.stderr.starts_with("fatlink: error: 'file': "), "{outcome:?}");
}

#[test]
fn verify_passes_sound_files() {
    let project = Project::new((7, 0));
    project.link("main.o one.o two.o -o app");
    project.scratch.write("fat", bundle(&[("gfx90a:xnack+", &code_for(GFX90A)), ("gfx1030", &code_for(GFX1030))]));
    assert_eq!(
        project.scratch.fatlink("verify .").succeeds().stdout,
        "14 code objects in 4 files checked: no errors\n"
    );
}

#[test]
fn verify_finds_a_wrong_hash_or_size() {
    let sound = llvm_compressed(19, "gfx90a", &code_for(GFX90A));
    for (offset, fault) in [(16, "hash"), (13, "the header claims"), (9, "Src size is incorrect")] {
        let mut damaged = sound.clone();
        damaged[offset] += 1;
        assert_fault(&damaged, fault);
    }
}

#[test]
fn verify_finds_an_id_that_contradicts_its_code() {
    assert_fault(&bundle(&[("gfx90a", &code_for(GFX942))]), "--gfx90a: holds code for gfx942");
    assert_fault(&bundle(&[("gfx90a", &std::fs::read("/bin/true").unwrap())]), "not an AMD GPU's code object");
    let mut library = Library::new(GFX90A, 1);
    library.gpu.flags = 0x73f;
    for target in ["gfx90a", "gfx90a:xnack-"] {
        assert_fault(&bundle(&[(target, &code_object(&library, 1))]), "holds code for gfx90a:xnack+");
    }
}

#[test]
fn verify_finds_code_that_the_runtime_would_lose() {
    let scratch = Scratch::new();
    scratch.write("stripped.co", code_for(GFX90A));
    scratch.command(llvm(22, "llvm-strip")).arg("stripped.co").succeeds();
    assert_fault(&scratch.read("stripped.co"), "symbol table was stripped");

    let mut library = Library::new(GFX90A, 1);
    scratch.write("first.o", library.kernel(0).object);
    library.metadata_version = [1, 2];
    scratch.write("second.o", library.kernel(1).object);
    scratch.command(llvm(22, "ld.lld")).words("-shared first.o second.o -o mixed.co").succeeds();
    assert_fault(&scratch.read("mixed.co"), "would drop 1 of its 2 metadata notes");

    let names: Vec<_> = (0..80).map(|number| format!("gfx{number}")).collect();
    assert_fault(&bundle(&names.iter().map(|name| (&**name, &b"x"[..])).collect::<Vec<_>>()), "beyond the 4096 bytes");
}

#[test]
fn verify_finds_a_format_that_the_files_runtime_cannot_read() {
    let project = Project::new((5, 7));
    project.scratch.fatlink("compress --rocm 6.2 one.o").succeeds();
    project.link("main.o one.o two.o -o app");
    project.scratch.fatlink("verify app").fails_with("bundle 0: is compressed, but it needs libamdhip64.so.5");

    let format_2 = llvm_compressed(19, "gfx90a", &code_for(GFX90A));
    assert_fault(&[b"CCOB\x01\0\x01\0", &format_2[12..]].concat(), "format 1");
}

#[test]
fn list_takes_an_archive_beside_other_files_or_from_a_pipe() {
    let scratch = Scratch::new();
    scratch.write("tree/fat", bundle(&[("gfx90a", b"code")]));
    scratch.fatlink("pack tree -o archive").succeeds();
    let rows = listed(&scratch, "archive");
    assert_eq!((rows.len(), &rows[0]["archive"], &rows[0]["file"]), (1, &json!("archive"), &json!("fat")));
    let archive = std::fs::File::open(scratch.path("archive")).unwrap();
    let listing = scratch.fatlink("list - tree").stdin(archive).succeeds().stdout;
    assert!(listing.contains("-: an archive of ") && listing.contains("gfx90a"), "{listing}");
}
