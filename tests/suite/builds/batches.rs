//! `ld -r` batches give what a direct link gives.

use std::fs;

use super::{Builds, SHIM, with_shim};
use crate::generator::{GFX90A, Library};
use crate::support::{LLVM_VERSIONS, Run, Scratch, llvm};

fn kernels(scratch: &Scratch, count: usize) -> Vec<String> {
    let mut library = Library::new(GFX90A, 1);
    library.tiny = true;
    let names: Vec<_> = (0..count).map(|index| format!("{index}.o")).collect();
    for (index, name) in names.iter().enumerate() {
        fs::write(scratch.path(name), library.kernel(index).object).unwrap();
    }
    names
}

fn forwarded_link(scratch: &Scratch, arguments: &str) -> std::process::Command {
    let mut linker = scratch.tool("ld.lld");
    linker.words(arguments).env("FATLINK_MODE", "forward").env("FATLINK_LD", llvm(22, "ld.lld"));
    linker
}

#[test]
fn device_links_of_any_size_give_the_bytes_of_a_direct_link() {
    let scratch = with_shim();
    let names = kernels(&scratch, 70_000);
    let link = "--no-undefined -shared --build-id @list -o";
    let check = |count: usize, batches: usize| {
        scratch.write("list", names[..count].join("\n"));
        forwarded_link(&scratch, link).arg("ours").succeeds();
        assert_eq!(scratch.last_call()["batches"], batches);
        scratch.assert_same("ours", "theirs");
    };
    let direct = |count: usize| {
        scratch.write("list", names[..count].join("\n"));
        scratch.command(llvm(22, "ld.lld")).words(link).arg("theirs").outcome()
    };
    for (count, batches) in [(10_000, 0), (10_001, 2), (20_001, 3)] {
        assert_eq!(direct(count).code, Some(0));
        check(count, batches);
    }

    // lld maps a file only from 16 KiB on. A hole at the end makes it that long and changes nothing else.
    assert_eq!(direct(names.len()).code, Some(0));
    for name in &names {
        fs::File::options().write(true).open(scratch.path(name)).unwrap().set_len(17_000).unwrap();
    }
    fs::rename(scratch.path("theirs"), scratch.path("kept")).unwrap();
    let limit: usize = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    assert_eq!(direct(names.len()).code == Some(0), limit > names.len());
    fs::rename(scratch.path("kept"), scratch.path("theirs")).unwrap();
    check(names.len(), 7);
}

#[test]
fn a_batched_partial_link_gives_the_same_final_bytes() {
    let scratch = with_shim();
    let objects = kernels(&scratch, 7).join(" ");
    forwarded_link(&scratch, &format!("-r {objects} -o part")).env("FATLINK_BATCH_SIZE", "3").succeeds();
    assert_eq!(scratch.last_call()["batches"], 2);
    scratch.command(llvm(22, "ld.lld")).words("-shared part -o ours").succeeds();
    scratch.command(llvm(22, "ld.lld")).words("-shared -o theirs").words(&objects).succeeds();
    scratch.assert_same("ours", "theirs");
}

#[test]
fn compiled_kernels_with_debug_information_survive_batches() {
    let scratch = with_shim();
    let mut objects = String::new();
    for index in 0..7 {
        // The first (the ABI version) and the last two define hidden symbols, which a batch would move in the table.
        let (linkage, alignment) = (if index < 5 { "static" } else { "" }, 4 << index);
        let table =
            format!("{linkage} constant int table{index}[] __attribute__((aligned({alignment}))) = {{1, 5, 3}};");
        let kernel = format!("kernel void k{index}(global int *p) {{ *p = table{index}[*p]; }}");
        scratch.write(format!("k{index}.cl"), table + &kernel);
        objects += &format!("k{index}.o ");
    }
    for version in LLVM_VERSIONS {
        let compile = "-target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -g -O1 -c";
        scratch.command(llvm(version, "clang")).words(compile).words(&objects.replace(".o", ".cl")).succeeds();
        for flags in ["-shared", "-shared --gc-sections --build-id"] {
            let link = format!("{flags} {objects} -o");
            scratch.command(llvm(version, "ld.lld")).words(&link).arg("theirs").succeeds();
            let mut ours = scratch.tool("ld.lld");
            ours.words(&link).arg("ours").env("FATLINK_LD", llvm(version, "ld.lld")).env("FATLINK_BATCH_SIZE", "2");
            ours.succeeds();
            assert_eq!(scratch.last_call()["batches"], 2);
            scratch.assert_same("ours", "theirs");
        }
    }
}

#[test]
fn a_fault_in_a_batched_link_is_reported_in_the_linkers_own_words() {
    let scratch = with_shim();
    kernels(&scratch, 4);
    fs::create_dir(scratch.path("tmp")).unwrap();
    for inputs in ["0.o 0.o 1.o 2.o", "0.o 1.o 2.o 0.o", "0.o 1.o 2.o missing.o 3.o"] {
        let link = format!("-shared {inputs} -o out");
        let theirs = scratch.command(llvm(22, "ld.lld")).words(&link).fails_with("error");
        let mut ours = forwarded_link(&scratch, &link);
        assert_eq!(ours.env("FATLINK_BATCH_SIZE", "2").env("TMPDIR", scratch.path("tmp")).outcome(), theirs);
    }
    assert_eq!(fs::read_dir(scratch.path("tmp")).unwrap().count(), 0);
}

#[test]
fn batches_stay_within_makes_job_slots() {
    let scratch = with_shim();
    kernels(&scratch, 8);
    let real = scratch.script("real", "echo 1 >>running; sleep 0.1; echo -1 >>running");
    let link = format!("+@'{SHIM}/ld.lld' -shared 0.o 1.o 2.o 3.o 4.o 5.o 6.o 7.o -o $@");
    scratch.write("Makefile", format!("all: a b\na b:\n\t{link}\n"));
    let mut make = scratch.driver("make");
    make.arg("-j2").env("FATLINK_LD", real).env("FATLINK_MODE", "forward").env("FATLINK_BATCH_SIZE", "2");
    assert_eq!(make.succeeds().stderr, "");

    let steps: Vec<i32> = scratch.text("running").lines().map(|step| step.parse().unwrap()).collect();
    assert_eq!(steps.len(), 2 * 2 * 5);
    assert_eq!((1..steps.len()).map(|end| steps[..end].iter().sum::<i32>()).max(), Some(2));
}

/// Objects whose constructors print their order, each with a function and a variable that nothing uses.
fn host_objects(scratch: &Scratch) -> Vec<String> {
    let mut sources = vec!["main.cpp".to_owned()];
    scratch.write("main.cpp", "void fail(); int main() { try { fail(); } catch (int code) { return code - 5; } }");
    for index in 0..7 {
        let priority = if index == 5 { "(200)" } else { "" };
        let body = match index {
            3 => "int unused_alone() { return 1; }".to_owned(),
            _ => format!(
                "extern \"C\" int puts(const char *); inline int shared() {{ static int calls; return ++calls; }}
                 __attribute__((constructor{priority})) static void start() {{ shared(); puts(\"{index}\"); }}"
            ),
        };
        sources.push(format!("part {index}.cpp"));
        scratch.write(&sources[index + 1], body + if index == 6 { "void fail() { throw 5; }" } else { "" });
    }
    scratch.command("g++").arg("-c").args(&sources).succeeds();
    sources.iter().map(|source| source.replace(".cpp", ".o")).collect()
}

#[test]
fn host_batches_keep_constructors_unwinding_and_garbage_collection() {
    let scratch = with_shim();
    let objects = host_objects(&scratch);
    fs::create_dir(scratch.path("temp files")).unwrap();
    for linker in ["bfd", "gold", "lld", "mold"] {
        let link = |batch_size, flags| {
            let mut clang = scratch.driver(llvm(22, "clang++"));
            clang.arg(format!("-fuse-ld={linker}")).args(&objects).words(flags).env("FATLINK_BATCH_SIZE", batch_size);
            assert_eq!(clang.env("TMPDIR", scratch.path("temp files")).succeeds().stderr, "", "{linker}");
            scratch.last_call()["batches"].as_u64().unwrap()
        };
        assert_eq!(link("", ""), 0);
        assert_eq!(link("3", "-Wl,--wrap=other"), 0);
        assert_eq!(link("3", "-Wl,--gc-sections,-Map=map,--dependency-file=deps"), 3);

        assert_eq!(scratch.command("./a.out").succeeds().stdout, "5\n0\n1\n2\n4\n6\n", "{linker}");
        let symbols = scratch.command("nm").arg("a.out").succeeds().stdout;
        assert!(symbols.contains("fail") && !symbols.contains("unused_alone"), "{linker}");
        let (map, dependencies) = (scratch.text("map"), scratch.text("deps"));
        assert!(!map.contains(".fatlink") && !dependencies.contains(".fatlink"), "{map}\n{dependencies}");
        assert!(objects.iter().all(|object| dependencies.contains(&object.replace(' ', "\\ "))), "{dependencies}");
    }
}

#[test]
fn a_host_link_is_batched_unasked_only_if_its_files_cannot_be_mapped() {
    let scratch = with_shim();
    scratch.write(
        "main.c",
        "extern char __start_marks[], __stop_marks[];\nint printf(const char *, ...);\n\
        int main(void) { printf(\"%ld\", __stop_marks - __start_marks); }",
    );
    scratch.write("mark.s", ".section marks,\"a\"\n.byte 1\n.section .note.GNU-stack,\"\",@progbits\n");
    scratch.command("gcc").words("-c main.c mark.s").succeeds();
    let limit: usize = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    scratch.write("list", "mark.o\n".repeat(70_000));
    let batches = || {
        scratch.driver(llvm(22, "clang")).words("-fuse-ld=lld main.o @list").succeeds();
        assert_eq!(scratch.command("./a.out").succeeds().stdout, "70000");
        scratch.last_call()["batches"].as_u64().unwrap()
    };
    assert_eq!(batches(), 0);
    fs::File::options().write(true).open(scratch.path("mark.o")).unwrap().set_len(17_000).unwrap();
    assert_eq!(batches() > 0, limit < 70_000);
}

#[test]
fn a_long_host_line_goes_through_a_response_file() {
    let scratch = with_shim();
    let real = scratch.script("real", r#"echo $#; cat "${1#@}""#);
    let objects: Vec<_> =
        (0..3000).map(|index| format!("a folder with a rather long name/and another/{index}.o")).collect();
    let printed = scratch.tool("ld").args(&objects).env("FATLINK_LD", &real).succeeds().stdout;
    let expected: String = objects.iter().map(|object| format!("\"{object}\"\n")).collect();
    assert!(printed == format!("1\n{expected}"));

    let mut with_nowhere_to_write = scratch.tool("ld");
    with_nowhere_to_write.args(&objects).env("FATLINK_LD", real).env("TMPDIR", "absent");
    assert_eq!(with_nowhere_to_write.outcome().stdout, "3000\n");
}
