//! Host objects, static archives, bundle files and bare code objects.

use super::fixtures::{
    GPUS, LINKERS, Project, assert_shrinks, assert_skipped, bundle, code_for, compile_hip, decompressed, listed,
    llvm_compressed, size, targets,
};
use crate::generator::{GFX90A, GFX942, Library};
use crate::support::{Run, Scratch, comgr_unbundle, llvm};

const GFX90A_ID: &str = "hipv4-amdgcn-amd-amdhsa--gfx90a";

#[test]
fn compressed_objects_link_with_every_linker() {
    let project = Project::new((7, 0));
    let scratch = &project.scratch;
    project.link("main.o one.o two.o -o app");
    let plain = project.registered("app");
    for (linker, merged) in [("ld.bfd".into(), "bfd.o"), (llvm(22, "ld.lld"), "lld.o"), ("mold".into(), "mold.o")] {
        scratch.command(linker).words("-r one.o two.o -o").arg(merged).succeeds();
    }
    for object in ["one.o", "two.o", "bfd.o", "lld.o", "mold.o"] {
        assert_shrinks(scratch, "compress --rocm 6.2", object);
    }
    let links = LINKERS.map(|linker| format!("-fuse-ld={linker} one.o two.o"));
    for inputs in links.iter().map(String::as_str).chain(["bfd.o", "lld.o", "mold.o"]) {
        project.link(&format!("main.o {inputs} -o app"));
        assert!(project.registered("app").iter().map(|stored| decompressed(stored)).eq(plain.clone()), "{inputs}");
    }
    scratch.fatlink("decompress lld.o").succeeds();
    project.link("main.o lld.o -o app");
    assert!(project.registered("app") == plain);
}

#[test]
fn archives_keep_their_members_and_index() {
    let project = Project::new((7, 0));
    let scratch = &project.scratch;
    scratch.write("odd.txt", "odd");
    scratch.write("a member with a long name.o", scratch.read("two.o"));
    for (archiver, wide_index) in [("ar".into(), false), (llvm(22, "llvm-ar"), true)] {
        let _ = std::fs::remove_file(scratch.path("lib.a"));
        let mut ar = scratch.command(archiver);
        ar.envs(wide_index.then_some(("SYM64_THRESHOLD", "1")));
        ar.words("rcsU lib.a odd.txt one.o").arg("a member with a long name.o").arg("main.o").succeeds();
        let original = scratch.read("lib.a");
        let index = || scratch.command("nm").words("--print-armap lib.a").succeeds().stdout;
        let before = index();

        assert_shrinks(scratch, "compress --rocm 6.2", "lib.a");
        assert_eq!(index(), before);
        assert_eq!(listed(scratch, "lib.a")[3]["member"], "a member with a long name.o");
        project.link("lib.a -o app");
        assert_eq!(project.registered("app").iter().filter(|stored| stored.starts_with(b"CCOB")).count(), 2);
        scratch.fatlink("decompress lib.a").succeeds();
        assert!(scratch.read("lib.a") == original);
    }
    scratch.command(llvm(22, "llvm-ar")).words("--format=bsd rcs bsd.a one.o").succeeds();
    assert_eq!(targets(scratch, "bsd.a"), GPUS);
    assert_skipped(scratch, "compress --rocm 6.2", "bsd.a", "GNU's format");
}

#[test]
fn decompress_gives_what_clang_writes_without_compression() {
    let scratch = Scratch::new();
    let flags = "-cuid=same";
    for version in [19, 22] {
        let [(_, plain), ..] = compile_hip(version, flags);
        let [(_, compressed), ..] = compile_hip(version, &format!("{flags} --offload-compress"));
        scratch.write("one.o", compressed);
        assert!(listed(&scratch, "one.o").iter().all(|entry| entry["compressed"] == true));
        scratch.fatlink("decompress one.o").succeeds();
        assert!(scratch.read("one.o") == plain, "clang {version}");
    }
}

#[test]
fn unlinked_device_code_is_listed_and_extracted_but_not_rewritten() {
    let scratch = Scratch::new();
    let cases = [
        (19, "", "-fgpu-rdc"),
        (19, "--offload-new-driver", "new offload driver"),
        (22, "--offload-new-driver", "new offload driver"),
    ];
    for (version, driver, reason) in cases {
        let [(_, object), ..] = compile_hip(version, &format!("-fgpu-rdc {driver}"));
        scratch.write("one.o", object);
        assert_eq!(targets(&scratch, "one.o"), GPUS);
        assert!(listed(&scratch, "one.o").iter().all(|entry| entry["id"].as_str().unwrap().starts_with("hip-amdgcn-")));
        assert_skipped(&scratch, "compress --rocm 7", "one.o", reason);
        if driver.is_empty() {
            assert_skipped(&scratch, "prune --keep gfx90a", "one.o", reason);
        }
        scratch.fatlink("extract one.o -o out --gpu gfx906").succeeds();
        let text = scratch.command(llvm(22, "llvm-dis")).words("out/one.o.1.gfx906.bc -o -").succeeds().stdout;
        assert!(text.contains(r#""target-cpu"="gfx906""#));
    }
}

#[test]
fn a_bare_code_object_is_wrapped_only_on_request() {
    let scratch = Scratch::new();
    let code = code_for(GFX90A);
    scratch.write("kernels.hsaco", &code);
    assert_skipped(&scratch, "compress", "kernels.hsaco", "--rocm");
    assert_skipped(&scratch, "compress --rocm 6.2", "kernels.hsaco", "--wrap");
    assert_shrinks(&scratch, "compress --rocm 6.2 --wrap", "kernels.hsaco");
    assert!(comgr_unbundle(&scratch.path("kernels.hsaco"), GFX90A_ID) == Some(code));

    let mut library = Library::new(GFX90A, 1);
    scratch.write("kernel.o", library.kernel(0).object);
    assert_skipped(&scratch, "compress --rocm 6.2", "kernel.o", "still to be linked");
    library.gpu.flags = 0x6bf;
    scratch.write("future.co", super::fixtures::code_object(&library, 1));
    assert_skipped(&scratch, "compress --rocm 6.2", "future.co", "target ID");
}

#[test]
fn a_bare_code_objects_settings_go_into_its_id() {
    let scratch = Scratch::new();
    let mut library = Library::new(GFX90A, 1);
    library.gpu.flags = 0xb3f;
    let code = super::fixtures::code_object(&library, 2);
    scratch.write("kernels.hsaco", &code);
    assert_shrinks(&scratch, "compress --rocm 6.2 --wrap", "kernels.hsaco");
    let found = |settings| comgr_unbundle(&scratch.path("kernels.hsaco"), &format!("{GFX90A_ID}:{settings}"));
    assert!(found("sramecc-:xnack+") == Some(code) && found("sramecc-:xnack-").is_none());
}

#[test]
fn smallest_drops_local_symbols_and_nothing_else() {
    let scratch = Scratch::new();
    let code = code_for(GFX90A);
    scratch.write("before.co", &code);
    scratch.write("kernels.co", llvm_compressed(22, "gfx90a", &code));
    assert!(scratch.fatlink("compress kernels.co").succeeds().stdout.contains("nothing to change"));
    assert_shrinks(&scratch, "compress --smallest", "kernels.co");
    scratch.write("after.co", comgr_unbundle(&scratch.path("kernels.co"), GFX90A_ID).unwrap());

    let symbols = |flags: &str| scratch.command(llvm(22, "llvm-nm")).words(flags).succeeds().stdout;
    assert_eq!(symbols("after.co"), symbols("--extern-only before.co"));
    assert_ne!(symbols("after.co"), symbols("before.co"));
    let loaded = |file| {
        let mut readelf = scratch.command(llvm(22, "llvm-readelf"));
        readelf.words("--segments -x .note -x .dynsym -x .dynstr -x .rodata -x .text -x .dynamic").arg(file).succeeds()
    };
    assert!(loaded("after.co") == loaded("before.co"));
}

#[test]
fn bundles_one_after_another_come_back_exactly() {
    let scratch = Scratch::new();
    let mut both = bundle(&[("gfx90a", &code_for(GFX90A))]);
    both.resize(both.len().next_multiple_of(4096), 0);
    both.extend(bundle(&[("gfx942", &code_for(GFX942))]));
    scratch.write("both", &both);
    assert_shrinks(&scratch, "compress --rocm 6.2", "both");
    assert_eq!(listed(&scratch, "both")[1]["bundle"], 1);
    assert!(size(&scratch, "both") < both.len() as u64 / 3);
    scratch.fatlink("decompress both").succeeds();
    assert!(scratch.read("both") == both);
}

#[test]
fn text_bundles_are_listed_extracted_and_decompressed() {
    let scratch = Scratch::new();
    scratch.write("host.s", "nop\n");
    scratch.write("device.s", "s_endpgm\n");
    let flags = format!("-type=s -targets=host-x86_64-unknown-linux-gnu,{GFX90A_ID} -input=host.s -input=device.s");
    for output in ["-output=plain", "-output=packed -compress"] {
        scratch.command(llvm(22, "clang-offload-bundler")).words(&flags).words(output).succeeds();
    }
    assert_eq!(targets(&scratch, "."), ["gfx90a", "gfx90a"]);
    assert_skipped(&scratch, "compress --rocm 7", "plain", "source text");
    scratch.fatlink("extract packed -o out").succeeds();
    assert_eq!(scratch.read("out/packed.0.gfx90a.bin"), b"s_endpgm\n");
    scratch.fatlink("decompress packed").succeeds();
    assert_eq!(scratch.read("packed"), scratch.read("plain"));
}

#[test]
fn code_that_cannot_be_seen_is_not_called_absent() {
    let project = Project::with((7, 0), &compile_hip(19, "-flto"));
    let scratch = &project.scratch;
    scratch.command("ar").words("rcT thin.a main.o").succeeds();
    for (file, reason) in [("one.o", "LLVM bitcode"), ("thin.a", "thin archive")] {
        assert_skipped(scratch, "compress --rocm 7", file, reason);
        assert_skipped(scratch, "list", file, reason);
    }
    project.link("-flto -fuse-ld=lld main.o one.o two.o -o app");
    assert_shrinks(scratch, "compress", "app");
    assert!(project.code_objects("app", "gfx906").iter().all(|code| code.starts_with(b"\x7fELF")));
}
