//! `prune`, on fat binaries and on Tensile library directories.

use std::os::unix::fs::symlink;

use super::fixtures::{Project, assert_shrinks, bundle, code_for, llvm_compressed, targets};
use crate::generator::{GFX90A, GFX942, GFX1030};
use crate::support::{Run, Scratch};

#[test]
fn what_can_run_on_a_kept_gpu_stays() {
    let scratch = Scratch::new();
    let all = "gfx90a:xnack+ gfx90a:xnack- gfx906 gfx1100 gfx1101 gfx9-generic gfx9-4-generic gfx11-generic gfx14-generic gfx1400";
    let mut entries: Vec<_> = all.split(' ').map(|name| (name, name.as_bytes())).collect();
    entries.push(("hip-spirv64-amd-amdhsa--amdgcnspirv", b"portable"));
    let cases = [
        ("gfx90a,gfx1100", "gfx90a:xnack+ gfx90a:xnack- gfx1100 gfx11-generic"),
        ("gfx90a:xnack-:sramecc+", "gfx90a:xnack-"),
        ("gfx906", "gfx906 gfx9-generic"),
        ("gfx942", "gfx9-4-generic"),
        ("gfx11-generic", "gfx11-generic"),
        ("gfx1400", "gfx14-generic gfx1400"),
    ];
    // SPIR-V and the GPUs that fatlink does not know always stay.
    for (keep, expected) in cases {
        scratch.write("fat", bundle(&entries));
        assert_shrinks(&scratch, &format!("prune --keep {keep}"), "fat");
        let stays = |(name, _): &&(&str, &[u8])| {
            name.contains("spirv") || name.contains("gfx14") || expected.split(' ').any(|kept| kept == *name)
        };
        assert!(scratch.read("fat") == bundle(&entries.iter().filter(stays).copied().collect::<Vec<_>>()), "{keep}");
    }
}

#[test]
fn a_keep_that_would_empty_every_library_or_is_mistyped_changes_nothing() {
    let project = Project::new((7, 0));
    let scratch = &project.scratch;
    project.link("-shared one.o two.o -o libboth.so");
    let fat = bundle(&[("gfx942", b"1"), ("gfx906", b"2")]);
    scratch.write("a.fat", &fat);
    let library = scratch.read("libboth.so");
    let refusal = "'libboth.so': --keep would leave it with no device code (it has gfx1030, gfx906, gfx90a)";
    scratch.fatlink("prune a.fat libboth.so --keep gfx1100").fails_with(refusal);
    scratch.fatlink("prune a.fat --keep gfx90a").fails_with("'a.fat': --keep would leave it");
    scratch.fatlink("prune a.fat libboth.so --keep gfx906,gfx9oa").fails_with("gfx9oa is not a known GPU");
    assert!(scratch.read("a.fat") == fat && scratch.read("libboth.so") == library);
}

fn tensile_library(scratch: &Scratch) {
    for (gpu, code) in [("gfx90a", code_for(GFX90A)), ("gfx942", code_for(GFX942)), ("gfx1030", code_for(GFX1030))] {
        scratch.write(format!("lib/TensileLibrary_Type_SS_{gpu}.co"), llvm_compressed(19, gpu, &code));
        scratch.write(format!("lib/TensileLibrary_Type_SS_{gpu}.dat"), "catalogue");
        scratch.write(format!("lib/TensileLibrary_lazy_{gpu}.dat"), "catalogue");
        scratch.write(format!("lib/Kernels.so-000-{gpu}-xnack-.hsaco"), &code);
    }
    scratch.write("lib/TensileLibrary_Type_SS_fallback.dat", "for every GPU");
    scratch.write("lib/notes_gfx942.txt", "not Tensile's");
}

#[test]
fn a_tensile_library_loses_the_files_of_other_gpus() {
    let scratch = Scratch::new();
    tensile_library(&scratch);
    scratch.write("lib/transform.hsaco", bundle(&[("gfx90a", b"1"), ("gfx942", b"2")]));
    scratch.write("lib/misnamed_gfx942.co", code_for(GFX90A));
    scratch.write("other/kernel_gfx942.hsaco", code_for(GFX942));
    let before = scratch.names();
    scratch.fatlink("prune lib --keep gfx1100").fails_with("'lib': --keep would leave it with no device code");
    let dry_run = scratch.fatlink("prune lib other --keep gfx90a --dry-run").succeeds().stdout;
    assert!(dry_run.contains("1 file pruned, 8 removed") && scratch.names() == before, "{dry_run}");

    let expected = [
        "Kernels.so-000-gfx90a-xnack-.hsaco",
        "TensileLibrary_Type_SS_fallback.dat",
        "TensileLibrary_Type_SS_gfx90a.co",
        "TensileLibrary_Type_SS_gfx90a.dat",
        "TensileLibrary_lazy_gfx90a.dat",
        "misnamed_gfx942.co",
        "notes_gfx942.txt",
        "transform.hsaco",
    ];
    scratch.fatlink("prune lib --keep gfx90a -o copy").succeeds();
    assert!(before.iter().all(|name| scratch.path(name).exists()));
    let report = scratch.fatlink("prune lib other --keep gfx90a").succeeds().stdout;
    assert!(report.contains("other/kernel_gfx942.hsaco: skipped: all of its code is for other GPUs"), "{report}");
    for folder in ["lib/", "copy/"] {
        let names = scratch.names();
        assert_eq!(names.iter().filter_map(|name| name.strip_prefix(folder)).collect::<Vec<_>>(), expected);
        assert_eq!(targets(&scratch, &format!("{folder}transform.hsaco")), ["gfx90a"]);
    }
}

#[test]
fn files_that_a_kept_gpu_reaches_through_links_stay() {
    let scratch = Scratch::new();
    tensile_library(&scratch);
    for (gpu, served_by) in [("gfx1031", "gfx1030"), ("gfx950", "gfx942")] {
        for name in ["TensileLibrary_lazy_GPU.dat", "TensileLibrary_Type_SS_GPU.co"] {
            symlink(name.replace("GPU", served_by), scratch.path("lib").join(name.replace("GPU", gpu))).unwrap();
        }
    }
    scratch.fatlink("prune lib --keep gfx1031").succeeds();
    assert_eq!(targets(&scratch, "lib/TensileLibrary_Type_SS_gfx1031.co"), ["gfx1030"]);
    assert_eq!(scratch.read("lib/TensileLibrary_lazy_gfx1031.dat"), b"catalogue");
    assert!(!scratch.names().iter().any(|name| name.contains("gfx950") || name.contains("gfx90a")));
}

#[test]
fn a_library_with_a_directory_for_each_gpu_is_one_library() {
    let scratch = Scratch::new();
    for gpu in ["gfx90a", "gfx942"] {
        scratch.write(format!("lib/{gpu}/TensileLibrary_lazy_{gpu}.dat.zlib"), "catalogue");
    }
    scratch.fatlink("prune lib --keep gfx942").succeeds();
    assert_eq!(scratch.names(), ["lib", "lib/gfx942", "lib/gfx942/TensileLibrary_lazy_gfx942.dat.zlib"]);
}
