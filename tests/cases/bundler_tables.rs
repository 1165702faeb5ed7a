//! Runs the tables in `bundler`, a test for each case.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use libtest_mimic::{Failed, Trial};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};

use crate::support::{FATLINK, LLVM_VERSIONS, Run, Scratch, Snapshot, llvm, project};
use crate::{inline_script, passes};

const HOST_PROGRAM: &str = r#"
extern "C" int puts(const char *);
inline int twice(int value) { return 2 * value; }
int main(int count, char **) { try { throw twice(count); } catch (int) { puts("caught"); } }
"#;

/// Each compiled input, and clang's arguments for it.
const COMPILED_FILES: [(&str, &str); 5] = [
    ("host.o", "host.cc"),
    ("host32.o", "one.c -target i686-linux-gnu"),
    ("hostbe.o", "one.c -target powerpc64-linux-gnu"),
    ("one.bc", "one.c -emit-llvm -nogpulib -target amdgcn-amd-amdhsa"),
    ("two.bc", "two.c -emit-llvm -nogpulib -target amdgcn-amd-amdhsa"),
];

static COMPILED: LazyLock<Snapshot> = LazyLock::new(|| {
    let (sources, outputs) = (Scratch::new(), Scratch::new());
    sources.write("host.cc", HOST_PROGRAM);
    sources.write("one.c", "static int local; int global; extern int other; int one() { return local + other; }");
    sources.write("two.c", "__attribute__((weak)) int two() { return 2; }");
    for (name, arguments) in COMPILED_FILES {
        sources.command(llvm(19, "clang")).words(arguments).words("-c -o").arg(outputs.path(name)).succeeds();
    }
    outputs.snapshot()
});

pub fn trials() -> Vec<Trial> {
    let like_llvm = cases("like_llvm")
        .map(|(name, script)| Trial::test(name.clone(), move || agrees_with_llvm(&name, &script, &OurBundler::new())));
    let unlike_llvm = cases("unlike_llvm").map(|(name, script)| {
        Trial::test(name, move || {
            let ours = OurBundler::new();
            let (mut shell, _scratch) = prepare(&script, &ours.path, &ours.path);
            passes(&mut shell)
        })
    });
    like_llvm.chain(unlike_llvm).collect()
}

/// The name and script of each case.
fn cases(table: &str) -> impl Iterator<Item = (String, String)> {
    let text = std::fs::read_to_string(project(&format!("tests/cases/bundler/{table}.cases"))).unwrap();
    let cases = text.split("\n== ").skip(1).map(|case| case.split_once('\n').unwrap());
    Vec::from_iter(cases.map(|(name, script)| (format!("bundler/{table}/{name}"), script.to_owned()))).into_iter()
}

/// A link to fatlink under the bundler's name.
struct OurBundler {
    path: std::path::PathBuf,
    _folder: Scratch,
}

impl OurBundler {
    fn new() -> Self {
        let folder = Scratch::new();
        let path = folder.path("clang-offload-bundler");
        std::os::unix::fs::symlink(FATLINK, &path).unwrap();
        Self { path, _folder: folder }
    }
}

fn prepare(script: &str, bundler: &Path, reader: &Path) -> (Command, Scratch) {
    let needs_compiler = COMPILED_FILES.iter().any(|(name, _)| script.contains(name));
    let scratch = if needs_compiler { COMPILED.restore() } else { Scratch::new() };
    let mut shell = inline_script("bundler", &scratch, script);
    shell.env("BUNDLER", bundler).env("READER", reader).env("FATLINK_MODE", "native");
    (shell, scratch)
}

fn agrees_with_llvm(name: &str, script: &str, ours: &OurBundler) -> Result<(), Failed> {
    let applies = |version: &u32| !name.ends_with(']') || name.ends_with(&format!("[{version}]"));
    for version in LLVM_VERSIONS.into_iter().filter(applies) {
        let (ours, real) = (&*ours.path, &*llvm(version, "clang-offload-bundler"));
        let expected = result(script, real, real);
        // A script that stops at a typo would agree with anything.
        let ends_in_tool_error =
            expected["<stderr>"].lines().last().is_some_and(|line| line.starts_with("TOOL: error"));
        if expected["<status>"] != "Some(0)" && !ends_in_tool_error {
            return Err(format!("the script is broken: {}", expected["<stderr>"]).into());
        }
        let mut pairs = vec![(ours, ours)];
        if script.contains("reader") {
            pairs.extend([(ours, real), (real, ours)]);
        }
        for (bundler, reader) in pairs {
            let found = result(script, bundler, reader);
            let Some(key) = expected.keys().chain(found.keys()).find(|key| expected.get(*key) != found.get(*key))
            else {
                continue;
            };
            let [expected, found] = [&expected, &found].map(|result| result.get(key).map_or("nothing", String::as_str));
            let (wanted, got) = expected.lines().zip(found.lines()).find(|(a, b)| a != b).unwrap_or((expected, found));
            let difference = format!("  LLVM {version}: {wanted:.600}\n  found:   {got:.600}");
            return Err(format!("{key} with {bundler:?} then {reader:?}\n{difference}").into());
        }
    }
    Ok(())
}

/// All that a script leaves, in the form in which tools must agree.
fn result(script: &str, bundler: &Path, reader: &Path) -> BTreeMap<String, String> {
    // These scripts may end in a tool's error, which must stay the last line.
    let (mut shell, scratch) = prepare(&format!("trap - ERR\n{script}"), bundler, reader);
    let outcome = shell.outcome();
    let anonymous = |text: &str| {
        [bundler, reader].iter().fold(text.to_owned(), |text, tool| text.replace(tool.to_str().unwrap(), "TOOL"))
    };
    let streams = [
        ("<status>", format!("{:?}", outcome.code)),
        ("<stdout>", anonymous(&outcome.stdout)),
        ("<stderr>", anonymous(&outcome.stderr)),
    ];
    let files = walkdir::WalkDir::new(scratch.root()).into_iter().map(Result::unwrap);
    let files = files.filter(|entry| entry.file_type().is_file());
    let files = files.map(|file| (format!("{:?}", file.file_name()), content(&scratch.read(file.path()))));
    streams.into_iter().map(|(name, text)| (name.to_owned(), text)).chain(files).collect()
}

fn content(bytes: &[u8]) -> String {
    if let Some(rest) = bytes.strip_prefix(b"CCOB") {
        let header_size = if rest[0] == 3 { 32 } else { 24 };
        if let Some(Ok(plain)) = bytes.get(header_size..).map(zstd::decode_all) {
            return format!("compressed, hash {:?}: {}", &bytes[header_size - 8..header_size], plain.escape_ascii());
        }
    }
    match object::File::parse(bytes) {
        Ok(file) if bytes.starts_with(b"\x7fELF") => elf_content(&file),
        _ => bytes.escape_ascii().to_string(),
    }
}

/// Everything but offsets, and the tables of names and numbers whose encoding llvm-objcopy changes.
fn elf_content(file: &object::File) -> String {
    let mut text = String::new();
    let section_name = |index| file.section_by_index(index).unwrap().name().unwrap();
    for section in file.sections() {
        let data = if section.kind() == SectionKind::Metadata { &[] } else { section.data().unwrap() };
        let name = section.name().unwrap();
        writeln!(text, "{name} {:?} {:?} {} {}", section.kind(), section.flags(), section.align(), data.escape_ascii())
            .unwrap();
        section.relocations().for_each(|relocation| writeln!(text, "{relocation:?}").unwrap());
    }
    for symbol in file.symbols() {
        let section = symbol.section_index().map(section_name);
        writeln!(text, "{:?} {section:?} {} {} {:?}", symbol.name(), symbol.address(), symbol.size(), symbol.flags())
            .unwrap();
    }
    text
}
