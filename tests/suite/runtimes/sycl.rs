//! A program that icpx built, on the runtimes before and after compressed images became safe.

use serde_json::Value;

use crate::support::{Run, Scratch, Sycl};

const FILES: [&str; 2] = ["program", "libfunction.so"];

fn with_stock_program() -> Scratch {
    let scratch = Sycl::objects();
    Sycl::link(&scratch, "stock", "", || scratch.command("env"));
    scratch
}

#[track_caller]
fn assert_untouched(scratch: &Scratch, folder: &str) {
    for file in FILES {
        assert_eq!(compressed_images(scratch, &format!("{folder}/{file}")), 0, "{folder}/{file}");
    }
    for (sycl, release) in Sycl::ALL.into_iter().zip(["2025.2", "2025.3"]) {
        sycl.assert_runs(scratch, folder);
        scratch.fatlink("verify --oneapi").args([release, folder]).succeeds();
    }
}

/// On 2025.2 the threads crash only when they race, but the function is never found.
#[track_caller]
fn assert_compressed_for_2025_3(scratch: &Scratch, folder: &str) {
    for file in FILES {
        assert!(compressed_images(scratch, &format!("{folder}/{file}")) > 0, "{folder}/{file} is plain");
    }
    Sycl::V2025_3.assert_runs(scratch, folder);
    scratch.fatlink("verify --oneapi 2025.3").arg(folder).succeeds();

    let outcome = Sycl::V2025_2.run(scratch, folder, "library");
    assert!(outcome.code == Some(1) && outcome.stderr.contains("No device image found"), "{outcome:?}");
    assert_eq!(scratch.fatlink("verify --oneapi 2025.2").arg(folder).outcome().code, Some(1));
}

fn compressed_images(scratch: &Scratch, file: &str) -> usize {
    let images: Vec<Value> = serde_json::from_str(&scratch.fatlink("list --json").arg(file).succeeds().stdout).unwrap();
    assert!(!images.is_empty());
    images.iter().filter(|image| image["compressed"] == true).count()
}

#[test]
fn a_default_link_stays_plain_and_runs_on_both_runtimes() {
    let scratch = Sycl::objects();
    Sycl::link(&scratch, "ours", "", || {
        let mut run = scratch.fatlink("run --");
        run.env("FATLINK_LOG", scratch.path("log"));
        run
    });
    assert_eq!(scratch.log("log").iter().filter(|call| call["tool"] == "linker").count(), FILES.len());
    assert_untouched(&scratch, "ours");
}

#[test]
fn a_link_for_2025_3_is_compressed_with_each_linker() {
    let scratch = Sycl::objects();
    for linker in ["bfd", "gold", "lld", "mold"] {
        Sycl::link(&scratch, linker, &format!("-fuse-ld={linker}"), || {
            let mut run = scratch.fatlink("run --");
            run.env("FATLINK_ONEAPI", "2025.3");
            run
        });
        assert_compressed_for_2025_3(&scratch, linker);
    }
}

#[test]
fn compress_leaves_what_2025_2_may_run() {
    let scratch = with_stock_program();
    scratch.fatlink("compress stock -o default").succeeds();
    assert_untouched(&scratch, "default");
    scratch.fatlink("compress stock -o named --oneapi 2025.2 --smallest").succeeds();
    for file in FILES {
        assert!(scratch.read(format!("named/{file}")) == scratch.read(format!("stock/{file}")), "{file} changed");
    }
}

#[test]
fn compress_and_unpack_write_what_2025_3_runs() {
    let scratch = with_stock_program();
    scratch.fatlink("pack stock -o archive").succeeds();
    for (folder, command) in [
        ("default", "compress stock"),
        ("smallest", "compress stock --smallest"),
        ("download", "compress stock --for-download"),
        ("unpacked", "unpack archive --compress"),
    ] {
        scratch.fatlink(command).words("--oneapi 2025.3 -o").arg(folder).succeeds();
        assert_compressed_for_2025_3(&scratch, folder);
    }
}

#[test]
fn self_inflating_files_from_each_linker_run_on_both_runtimes() {
    let scratch = Sycl::objects();
    for linker in ["bfd", "gold", "lld", "mold"] {
        Sycl::link(&scratch, linker, &format!("-fuse-ld={linker}"), || scratch.command("env"));
        scratch.fatlink("compress --self-inflating").arg(linker).succeeds();
        for file in FILES {
            assert!(compressed_images(&scratch, &format!("{linker}/{file}")) > 0, "{linker}/{file} is plain");
        }
        Sycl::V2025_2.assert_runs(&scratch, linker);
        scratch.fatlink("verify --oneapi 2025.2").arg(linker).succeeds();
    }
    Sycl::V2025_3.assert_runs(&scratch, "lld");
    scratch.fatlink("decompress lld").succeeds();
    assert_untouched(&scratch, "lld");
}
