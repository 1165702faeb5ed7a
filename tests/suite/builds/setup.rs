//! `fatlink shim`, `run` and `doctor`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::{Builds, LOG, SHIM, with_shim};
use crate::generator::{GFX90A, Library};
use crate::support::{FATLINK, Run, Scratch, llvm};

/// Runs the bundler of Tensile 4.41, the bundler of later versions, and the `-r` linker, as each looks them up.
const TENSILE_LOOKUPS: &str = r#"
first() { for path; do [ -x "$path" ] && exec "$path" --version; done; }
root=${TENSILE_ROCM_PATH:-${ROCM_PATH:-/opt/rocm}}
name=clang-offload-bundler
(first "$TENSILE_ROCM_OFFLOAD_BUNDLER_PATH" "$root/llvm/bin/$name" "$(command -v $name)")
(first "$ROCM_PATH/bin/$name" "$ROCM_PATH/lib/llvm/bin/$name" "$(command -v $name)")
(first "$root/llvm/bin/ld.lld" "$(command -v ld.lld)")
"#;

fn run(scratch: &Scratch) -> Command {
    let mut command = scratch.fatlink("run");
    command.env("XDG_CACHE_HOME", scratch.path("cache folder"));
    command
}

fn fake_rocm(scratch: &Scratch) {
    for tool in ["clang-offload-bundler", "ld.lld", "clang"] {
        scratch.script(&format!("rocm 7/lib/llvm/bin/{tool}"), &format!("echo installed {tool}"));
    }
    scratch.script("rocm 7/bin/hipcc", "echo installed hipcc");
    scratch.write("rocm 7/.info/version", "7.0.0\n");
    symlink("lib/llvm", scratch.path("rocm 7/llvm")).unwrap();
}

#[test]
fn the_printed_lines_activate_the_shim() {
    let scratch = Scratch::new();
    scratch.write("main.c", "int main(void) { return 0; }");
    let directory = "it's $HOME `and` more";
    let lines = scratch.fatlink("shim").arg(directory).succeeds().stdout;
    let script = format!("set -u\n{lines}gcc main.c && ld -v >/dev/null && echo \"$COMPILER_PATH\"");
    let printed = scratch.command("sh").args(["-c", &script]).env("FATLINK_LOG", LOG).succeeds().stdout;
    assert_eq!(printed.trim_end(), scratch.path(directory).to_str().unwrap());
    assert_eq!(scratch.log(LOG).len(), 2);
    assert!(!scratch.path(directory).join("lld").exists());
    scratch.fatlink("shim a:b").fails_with("has a colon");
}

#[test]
fn a_shim_is_renewed_but_takes_nobody_elses_place() {
    let scratch = with_shim();
    let link = scratch.path(SHIM).join("ld");
    fs::remove_file(&link).unwrap();
    symlink("/moved/away/fatlink", &link).unwrap();
    scratch.fatlink("shim").arg(SHIM).succeeds();
    assert_eq!(fs::canonicalize(link).unwrap(), fs::canonicalize(FATLINK).unwrap());

    scratch.write("tools/ld.gold", "precious");
    scratch.fatlink("shim tools").fails_with("ld.gold' is not a link to fatlink");
    assert_eq!(scratch.text("tools/ld.gold"), "precious");
    assert_eq!(fs::read_dir(scratch.path("tools")).unwrap().count(), 1);
}

#[test]
fn path_offers_no_linker_that_is_not_installed() {
    let scratch = Scratch::new();
    scratch.script("path/ld.gold", "");
    scratch.fatlink("shim shim").env("PATH", scratch.path("path")).succeeds();
    assert!(scratch.path("shim/bin/ld.gold").exists() && !scratch.path("shim/bin/ld.mold").exists());
}

#[test]
fn every_lookup_of_tensile_finds_us() {
    let scratch = Scratch::new();
    fake_rocm(&scratch);
    let path = format!("{}:/usr/bin:/bin", llvm(22, "ld.lld").parent().unwrap().display());
    let in_a_shell = format!("eval \"$('{FATLINK}' shim shim)\"; sh -c \"$0\"");
    for variables in [&[][..], &["ROCM_PATH"], &["TENSILE_ROCM_PATH"], &["ROCM_PATH", "TENSILE_ROCM_PATH"]] {
        for launcher in [&[FATLINK, "run", "sh", "-c"][..], &["sh", "-c", &in_a_shell]] {
            scratch.write(LOG, "");
            let mut command = scratch.command(launcher[0]);
            command.args(&launcher[1..]).arg(TENSILE_LOOKUPS).env("PATH", &path).env("FATLINK_LOG", LOG);
            command.envs(variables.iter().map(|name| (name, scratch.path("rocm 7")))).succeeds();
            assert_eq!(scratch.log(LOG).len(), 3, "{variables:?} {launcher:?}");
        }
    }
}

#[test]
fn run_reports_what_was_done_and_why() {
    let scratch = Scratch::new();
    Library::new(GFX90A, 1).write(&scratch.path("kernels"), 0..3).unwrap();
    let script = format!(
        "PATH={}:$PATH; clang -target amdgcn-amd-amdhsa kernels/*.o -o raw
         for output in a b; do ld.lld -shared --gc-sections kernels/*.o -o $output; done
         clang-offload-bundler --compress --type=o --input=/dev/null --input=raw --output=co \
           --targets=host-x86_64-unknown-linux,hipv4-amdgcn-amd-amdhsa--gfx90a
         exit 3",
        llvm(22, "clang").parent().unwrap().display()
    );
    scratch.write(LOG, "{\"from\": \"an earlier build\"}\n");
    let outcome = run(&scratch).args(["--", "sh", "-c", &script]).env("FATLINK_LOG", LOG).outcome();
    assert_eq!((outcome.code, outcome.stdout.as_str()), (Some(3), ""));

    let size = |name| bytesize::ByteSize(scratch.read(name).len() as u64).display().si().to_string();
    let lines: Vec<_> = outcome.stderr.lines().map(str::trim).collect();
    assert_eq!(lines[0], "fatlink: 2 done natively, 2 forwarded");
    assert_eq!(lines[1], format!("1 bundler  native, {} -> {}", size("raw"), size("co")));
    assert!(lines[2].starts_with("1 linker   native, ") && lines[2].ends_with(&size("raw")));
    assert_eq!(lines[3], "2 linker   forwarded: the option --gc-sections");
    assert!(lines[4].starts_with("fatlink: kernels were linked and never compressed: 2 code objects"), "{lines:?}");
    assert!(lines.len() == 7 && lines[6].starts_with("fatlink: saved "), "{lines:?}");
    assert_eq!(scratch.log(LOG).len(), 5);
}

#[test]
fn run_says_when_it_was_never_called_or_could_not_start() {
    let scratch = Scratch::new();
    assert!(run(&scratch).arg("true").succeeds().stderr.starts_with("fatlink: never called"));
    let missing = run(&scratch).arg("no-such-program").outcome();
    assert_eq!(missing.code, Some(127));
    assert!(missing.stderr.contains("'no-such-program': No such file"));
}

#[test]
fn run_needs_no_home() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("tmp")).unwrap();
    let mut command = scratch.fatlink("run ld --version");
    command.env("HOME", scratch.path("absent")).env_remove("XDG_CACHE_HOME").env("TMPDIR", scratch.path("tmp"));
    assert!(command.succeeds().stderr.contains("1 forwarded"));
    assert_eq!(scratch.names(), ["tmp"]);
}

#[test]
fn doctor_names_each_tool_and_the_reason() {
    let scratch = Scratch::new();
    fake_rocm(&scratch);
    scratch.script("path/ld.lld-19", "echo older");
    let doctor = || {
        let mut command = scratch.fatlink("doctor");
        command.env("ROCM_PATH", "rocm 7").env("PATH", "path");
        command
    };
    let report = doctor().succeeds().stdout;
    let expected = "  uses  rocm 7/llvm/bin/ld.lld (under ROCM_PATH)\n        installed ld.lld\n  \
                    also  path/ld.lld-19 (on PATH, under a versioned name)\n";
    assert!(report.contains(expected), "{report}");
    assert!(report.contains("none was found; install one, or set FATLINK_LD"), "{report}");

    let wrong = doctor().env("FATLINK_BUNDLER", "absent").outcome();
    assert!(wrong.code == Some(1) && wrong.stdout.contains("FATLINK_BUNDLER=absent names no executable"), "{wrong:?}");
}

#[test]
fn ccache_tells_our_settings_apart() {
    let scratch = Scratch::new();
    scratch.write("a.hip", format!("{} __global__ void k() {{}}", super::HIP_PRELUDE));
    let is_compressed = |rocm| {
        let mut build = run(&scratch);
        build.arg("ccache").arg(llvm(19, "clang")).env("CCACHE_DIR", scratch.path("ccache")).env("FATLINK_ROCM", rocm);
        build.words("-x hip --offload-arch=gfx90a -nogpulib -nogpuinc --offload-compress -c a.hip").succeeds();
        crate::shrink::fixtures::listed(&scratch, "a.o")[0]["compressed"] == true
    };
    assert_eq!(["", "6.0", "6.2"].map(is_compressed), [true, false, true]);
}

#[test]
fn a_build_that_removes_the_shim_keeps_its_status() {
    Scratch::new().fatlink("run --shim build/shim -- rm -r build").succeeds();
}
