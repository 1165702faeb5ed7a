//! Runs the tables of cases.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ObjectSymbol, SectionKind};
use rayon::prelude::*;

use crate::support::{FATLINK, LLVM_VERSIONS, Outcome, Run, Scratch, llvm};

const PRELUDE: &str = include_str!("prelude.sh");

const HOST_PROGRAM: &str = r#"
extern "C" int puts(const char *);
inline int twice(int value) { return 2 * value; }
int main(int count, char **) { try { throw twice(count); } catch (int) { puts("caught"); } }
"#;

struct Fixtures {
    inputs: Scratch,
    ours: PathBuf,
}

impl Fixtures {
    fn new() -> Self {
        let inputs = Scratch::new();
        inputs.write("files/a", "first payload\n");
        inputs.write("files/b", "second,\nwith no last newline");
        inputs.write("files/c", "the host's text\n");
        inputs.write("host.cc", HOST_PROGRAM);
        inputs.write("one.c", "static int local; int global; extern int other; int one() { return local + other; }");
        inputs.write("two.c", "__attribute__((weak)) int two() { return 2; }");
        for line in [
            "host.cc -o files/host.o",
            "one.c -target i686-linux-gnu -o files/host32.o",
            "one.c -target powerpc64-linux-gnu -o files/hostbe.o",
            "one.c -emit-llvm -nogpulib -target amdgcn-amd-amdhsa -o files/one.bc",
            "two.c -emit-llvm -nogpulib -target amdgcn-amd-amdhsa -o files/two.bc",
        ] {
            inputs.command(llvm(19, "clang")).arg("-c").words(line).succeeds();
        }
        let ours = inputs.path("clang-offload-bundler");
        std::os::unix::fs::symlink(FATLINK, &ours).unwrap();
        Self { inputs, ours }
    }

    fn run(&self, script: &str, bundler: &Path, reader: &Path) -> (Outcome, Scratch) {
        let scratch = Scratch::new();
        for file in self.inputs.path("files").read_dir().unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), scratch.path(file.file_name())).unwrap();
        }
        let mut shell = scratch.command("bash");
        shell.arg("-c").arg(format!("{PRELUDE}\n{script}"));
        (shell.env("BUNDLER", bundler).env("READER", reader).env("FATLINK_MODE", "native").outcome(), scratch)
    }

    /// All that a script leaves, in the form in which tools must agree.
    fn result(&self, script: &str, bundler: &Path, reader: &Path) -> BTreeMap<String, String> {
        let (outcome, scratch) = self.run(script, bundler, reader);
        let anonymous = |text: &str| {
            [bundler, reader].iter().fold(text.to_owned(), |text, tool| text.replace(tool.to_str().unwrap(), "TOOL"))
        };
        let streams = [
            ("<status>", format!("{:?}", outcome.code)),
            ("<stdout>", anonymous(&outcome.stdout)),
            ("<stderr>", anonymous(&outcome.stderr)),
        ];
        let files = walkdir::WalkDir::new(scratch.root())
            .into_iter()
            .map(Result::unwrap)
            .filter(|entry| entry.file_type().is_file());
        let files = files.map(|file| (format!("{:?}", file.file_name()), content(&scratch.read(file.path()))));
        streams.into_iter().map(|(name, text)| (name.to_owned(), text)).chain(files).collect()
    }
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

/// Runs `check` on each case's name and script, and fails with every fault that it returns.
fn for_each_case(table: &str, check: impl Fn(&str, &str) -> Vec<String> + Sync) {
    let mut cases: Vec<_> = table.split("\n== ").skip(1).map(|case| case.split_once('\n').unwrap()).collect();
    // `scripts/test-windows` leaves out the cases that only Linux can run.
    let excluded = std::env::var("FATLINK_EXCLUDED_CASES").unwrap_or_default();
    cases.retain(|(name, _)| excluded.lines().all(|line| line.strip_prefix("== ") != Some(name)));
    assert!(!cases.is_empty());
    let report = |&(name, script)| check(name, script).into_iter().map(move |fault| format!("== {name}: {fault}"));
    let faults: Vec<_> = cases.par_iter().flat_map_iter(report).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn cases_agree_with_llvm() {
    let fixtures = Fixtures::new();
    for_each_case(include_str!("like_llvm.cases"), |name, script| {
        let mut faults = Vec::new();
        for version in
            LLVM_VERSIONS.into_iter().filter(|version| !name.ends_with(']') || name.ends_with(&format!("[{version}]")))
        {
            let (ours, real) = (&*fixtures.ours, &*llvm(version, "clang-offload-bundler"));
            let expected = fixtures.result(script, real, real);
            // A script that stops at a typo would agree with anything.
            if expected["<status>"] != "Some(0)"
                && !expected["<stderr>"].lines().last().is_some_and(|line| line.starts_with("TOOL: error"))
            {
                faults.push(format!("the script is broken: {}", expected["<stderr>"]));
            }
            let mut pairs = vec![(ours, ours)];
            if script.contains("reader") {
                pairs.extend([(ours, real), (real, ours)]);
            }
            faults.extend(pairs.into_iter().find_map(|(bundler, reader)| {
                let found = fixtures.result(script, bundler, reader);
                let key = expected.keys().chain(found.keys()).find(|key| expected.get(*key) != found.get(*key))?;
                let [expected, found] =
                    [&expected, &found].map(|result| result.get(key).map_or("nothing", String::as_str));
                let (wanted, got) =
                    expected.lines().zip(found.lines()).find(|(a, b)| a != b).unwrap_or((expected, found));
                Some(format!(
                    "{key} with {bundler:?} then {reader:?}\n  LLVM {version}: {wanted:.600}\n  found:   {got:.600}"
                ))
            }));
        }
        faults
    });
}

#[test]
fn cases_do_better_than_llvm() {
    let fixtures = Fixtures::new();
    for_each_case(include_str!("unlike_llvm.cases"), |_, script| {
        let traced = format!("trap 'echo \"failed: $BASH_COMMAND\" >&2' ERR\n{script}");
        let (outcome, _) = fixtures.run(&traced, &fixtures.ours, &fixtures.ours);
        (outcome.code != Some(0)).then_some(outcome.stderr).into_iter().collect()
    });
}
