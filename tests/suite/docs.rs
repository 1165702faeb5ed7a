//! The README and `docs/` say what is so.

mod shown_output;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::generator::{GFX90A, Library};
use crate::shrink::fixtures::{Project, code_for};
use crate::support::{FATLINK, Run, Scratch, example, llvm, project};

/// CI runs these itself, through `scripts/test-install` and the test of the demo, or they take half an hour.
const RUN_ELSEWHERE: [&str; 5] = ["cargo install", "scripts/demo", "scripts/test", "scripts/package", "scripts/bench"];

/// With this variable set, a test of generated text first writes that text.
fn updates_docs() -> bool {
    std::env::var_os("FATLINK_UPDATE_DOCS").is_some()
}

fn pages() -> Vec<(PathBuf, String)> {
    let paths = project("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain(["README.md", "CONTRIBUTING.md"].map(project));
    let pages = paths.filter(|path| path.extension().unwrap() == "md");
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Each stretch of `text` between `start` and the next `end`.
fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).map(move |rest| rest.split(end).next().unwrap())
}

/// What the pages take a reader to have: kernels, libraries, a CMake project and a Tensile.
fn readers_folder() -> Scratch {
    let hip = Project::new((7, 0));
    fs::create_dir(hip.scratch.path("lib")).unwrap();
    hip.link("-shared one.o two.o -o lib/libone.so");
    let Project { scratch, runtime } = hip;
    Library::new(GFX90A, 0).write(&scratch.path("kernels"), 0..5).unwrap();
    scratch.write("library/kernels.co", code_for(GFX90A));
    let lists = "cmake_minimum_required(VERSION 3.25)\nproject(p CXX)\nadd_executable(app main.o one.o two.o)\n\
                 set_target_properties(app PROPERTIES LINKER_LANGUAGE CXX)\ntarget_link_libraries(app";
    scratch.write("CMakeLists.txt", format!("{lists} {})\n", runtime.library.display()));
    let clang = llvm(22, "clang");
    scratch.write("tensile", format!("#!/bin/sh\n{} -target amdgcn-amd-amdhsa kernels/*.o\n", clang.display()));
    scratch.command("install").words("-D tensile bin/TensileCreateLibrary").succeeds();
    std::os::unix::fs::symlink(FATLINK, scratch.path("bin/fatlink")).unwrap();
    scratch
}

#[test]
fn every_command_that_is_shown_works() {
    for (path, text) in pages() {
        let lines = between(&text, "```sh\n", "```").flat_map(str::lines);
        let lines = Vec::from_iter(lines.filter(|line| !RUN_ELSEWHERE.iter().any(|start| line.starts_with(start))));
        if lines.is_empty() {
            continue;
        }
        let scratch = readers_folder();
        // Each block that builds starts from a project that is configured and not yet built.
        let script =
            lines.join("\n").replace("fatlink run -- cmake", "rm -rf build; cmake -B build\nfatlink run -- cmake");
        let mut shell = scratch.command("bash");
        shell.args(["-euxo", "pipefail", "-c", &format!("PATH=$PWD/bin:$PATH\n{script}")]).arg(path);
        shell.env("HOME", scratch.root()).env_remove("XDG_CACHE_HOME").succeeds();
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| heading.to_lowercase().replace(' ', "-").replace([',', '`'], "");
    for (path, text) in pages() {
        for link in between(&text, "](", ")") {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_section =
                || between(&fs::read_to_string(&target).unwrap(), "# ", "\n").any(|h| anchor(h) == section);
            assert!(target.exists() && (section.is_empty() || has_section()), "{}: {link}", path.display());
        }
    }
}

#[test]
fn the_reference_has_every_command_option_and_setting() {
    let scratch = Scratch::new();
    let reference = fs::read_to_string(project("docs/reference.md")).unwrap();
    let words = |text: &str, start: &str| -> BTreeSet<String> {
        let words = text.split(|letter: char| !letter.is_ascii_alphabetic() && !"-_".contains(letter));
        words.filter(|word| word.starts_with(start) && !["--", "--help"].contains(word)).map(String::from).collect()
    };
    let help = scratch.fatlink("--help").succeeds().stdout;
    assert_eq!(words(&reference, "FATLINK_"), words(&help, "FATLINK_"));

    let commands = between(&help, "Commands:\n", "\n  help").flat_map(str::lines);
    let rows = between(&reference, "## Commands", "\n## ").flat_map(|table| between(table, "\n| `", "\n"));
    let (commands, rows) = (Vec::from_iter(commands), Vec::from_iter(rows));
    assert_eq!(commands.len(), rows.len());
    for (command, row) in commands.into_iter().zip(rows) {
        let name = command.split_whitespace().next().unwrap();
        assert!(row.starts_with(name), "{row}");
        assert_eq!(words(row, "--"), words(&scratch.fatlink(name).arg("-h").succeeds().stdout, "--"), "{name}");
    }
}

#[test]
fn the_chart_is_drawn_from_the_table() {
    let drawn = Scratch::new().command(project("scripts/chart")).succeeds().stdout;
    assert!(drawn == fs::read_to_string(project("docs/speed.svg")).unwrap(), "run scripts/chart >docs/speed.svg");
}

#[test]
fn manual_pages_and_completions_are_installed() {
    let scratch = Scratch::new();
    scratch.fatlink("manuals prefix").succeeds();
    let page = |name: &str| String::from_utf8(scratch.read(Path::new("prefix/share/man/man1").join(name))).unwrap();
    assert!(page("fatlink.1").contains("FATLINK_MODE") && page("fatlink-prune.1").contains(r"\-\-keep"));
    let complete = "source prefix/share/bash-completion/completions/fatlink
        COMP_WORDS=(fatlink prune --k) COMP_CWORD=2; _fatlink fatlink --k prune; echo $COMPREPLY";
    assert_eq!(scratch.command("bash").args(["-c", complete]).succeeds().stdout, "--keep\n");
}

#[test]
fn the_wheels_manual_pages_are_those_of_the_program() {
    let scratch = Scratch::new();
    scratch.fatlink("manuals prefix").succeeds();
    let committed = project("packaging/data/data/share/man");
    if updates_docs() {
        scratch.command("cp").words("-r prefix/share/man/.").arg(&committed).succeeds();
    }
    scratch.command("diff").arg("-r").arg(committed).arg("prefix/share/man").succeeds();
}

#[test]
fn the_librarys_example_lists_and_extracts() {
    let scratch = Scratch::new();
    let code = code_for(GFX90A);
    scratch.write("bundle", crate::shrink::fixtures::llvm_compressed(22, "gfx90a", &code));
    let listing = scratch.command(example("extract")).arg("bundle").succeeds().stdout;
    assert_eq!(listing, format!("host-x86_64-unknown-linux-gnu- 0\nhipv4-amdgcn-amd-amdhsa--gfx90a {}\n", code.len()));
    assert!(scratch.read("0.co") == code && scratch.names() == ["0.co", "bundle"]);
}
