//! Real HIP objects, small bundles, and ways to look at the results.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;

use super::runtime::StandIn;
use crate::generator::{Gpu, Library};
use crate::support::{Run, Scratch, llvm, project, reference};

pub const LINKERS: [&str; 4] = ["bfd", "gold", "lld", "mold"];
pub const GPUS: [&str; 3] = ["gfx1030", "gfx906", "gfx90a"];
const HIP_FLAGS: &str =
    "-x hip -O1 -fPIC -nogpuinc -nogpulib --offload-arch=gfx906 --offload-arch=gfx90a --offload-arch=gfx1030";

/// Needs no HIP header, which would take seconds to compile. The function throws and catches.
fn hip_source(name: &str, seed: u32) -> String {
    let numbers: String = (0..12_000u32).map(|index| format!("{},", index * seed % 61)).collect();
    format!(
        r#"struct dim3 {{ unsigned x, y, z; }};
        extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
        static __attribute__((device)) const int numbers[] = {{ {numbers} }};
        __attribute__((global)) void {name}_kernel(int *x) {{ *x = numbers[*x]; }}
        __attribute__((noinline)) static void fail(int code) {{ throw code; }}
        extern "C" int {name}(int code) {{ try {{ fail(code); }} catch (int caught) {{ return caught; }} return 0; }}"#
    )
}

/// `one.o` and `two.o`, whose functions of those names return their argument, and a `main.o` that calls both.
pub fn compile_hip(version: u32, flags: &str) -> [(&'static str, Vec<u8>); 3] {
    let scratch = Scratch::new();
    scratch.write("one.hip", hip_source("one", 7));
    scratch.write("two.hip", hip_source("two", 11));
    scratch.write("main.c", "int one(int), two(int); int main(void) { return one(3) + two(4) != 7; }");
    scratch.command(llvm(version, "clang++")).words(HIP_FLAGS).words(flags).words("-c one.hip two.hip").succeeds();
    scratch.command("gcc").words("-fPIC -c main.c").succeeds();
    ["one.o", "two.o", "main.o"].map(|name| (name, scratch.read(name)))
}

/// A folder with the objects of [`compile_hip`] and a stand-in runtime.
pub struct Project {
    pub scratch: Scratch,
    pub runtime: StandIn,
}

impl Project {
    pub fn new(rocm: (u32, u32)) -> Self {
        static OBJECTS: LazyLock<[(&str, Vec<u8>); 3]> = LazyLock::new(|| compile_hip(19, ""));
        Self::with(rocm, &*OBJECTS)
    }

    pub fn with(rocm: (u32, u32), objects: &[(&str, Vec<u8>)]) -> Self {
        let scratch = Scratch::new();
        objects.iter().for_each(|(name, bytes)| drop(scratch.write(name, bytes)));
        Self { runtime: StandIn::hip(&scratch, rocm, &[]), scratch }
    }

    #[track_caller]
    pub fn link(&self, args: &str) {
        let mut clang = self.scratch.command(llvm(19, "clang++"));
        let directory = self.runtime.directory.display();
        clang
            .words(args)
            .arg(format!("-L{directory}"))
            .arg(format!("-Wl,-rpath-link,{directory}"))
            .arg("-lamdhip64")
            .succeeds();
    }

    #[track_caller]
    pub fn registered(&self, program: &str) -> Vec<Vec<u8>> {
        self.runtime.registered(&mut self.scratch.command(self.scratch.path(program)))
    }

    #[track_caller]
    pub fn code_objects(&self, program: &str, gpu: &str) -> Vec<Vec<u8>> {
        self.runtime.code_objects(&mut self.scratch.command(self.scratch.path(program)), gpu)
    }
}

/// A linked code object of a few generated kernels.
pub fn code_object(library: &Library, kernels: usize) -> Vec<u8> {
    let scratch = Scratch::new();
    let objects = library.write(scratch.root(), 0..kernels).unwrap();
    scratch.command(llvm(22, "ld.lld")).args(objects).words("-shared -o out.co").succeeds();
    scratch.read("out.co")
}

pub fn code_for(gpu: Gpu) -> Vec<u8> {
    code_object(&Library::new(gpu, 1), 3)
}

/// A plain bundle with a host entry first. A name with no kind is an AMD GPU's.
pub fn bundle(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let id =
        |name: &str| if name.starts_with("gfx") { format!("hipv4-amdgcn-amd-amdhsa--{name}") } else { name.to_owned() };
    let entries = [&[("host-x86_64-unknown-linux-gnu-", &[][..])], entries].concat();
    let table_size = entries.iter().map(|(name, _)| 24 + id(name).len()).sum::<usize>() + 32;
    let mut table = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &entries.len().to_le_bytes()].concat();
    let mut bytes = vec![0; table_size];
    for (name, payload) in entries {
        bytes.resize(bytes.len().next_multiple_of(4096), 0);
        table.extend([bytes.len(), payload.len(), id(name).len()].map(usize::to_le_bytes).as_flattened());
        table.extend(id(name).bytes());
        bytes.extend(payload);
    }
    bytes[..table_size].copy_from_slice(&table);
    bytes
}

/// What LLVM writes for one code object with `--compress`: format 2 from 19, and 3 from 22.
pub fn llvm_compressed(version: u32, gpu: &str, code: &[u8]) -> Vec<u8> {
    let scratch = Scratch::new();
    scratch.write("code", code);
    let targets = format!("--targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--{gpu}");
    let flags = "--compress --type=o --bundle-align=4096 --input=/dev/null --input=code --output=out";
    scratch.command(llvm(version, "clang-offload-bundler")).words(flags).arg(targets).succeeds();
    scratch.read("out")
}

/// The content of a format 2 container, according to the zstd library.
#[track_caller]
pub fn decompressed(container: &[u8]) -> Vec<u8> {
    assert_eq!(container[..8], *b"CCOB\x02\0\x01\0");
    zstd::decode_all(&container[24..]).unwrap()
}

/// The entries that `list --json` gives, without the host's.
#[track_caller]
pub fn listed(scratch: &Scratch, path: impl AsRef<Path>) -> Vec<Value> {
    let listing = scratch.fatlink("list --json").arg(path.as_ref()).succeeds();
    let entries: Vec<Value> = serde_json::from_str(&listing.stdout).unwrap();
    entries.into_iter().filter(|entry| entry["target"] != "host").collect()
}

#[track_caller]
pub fn targets(scratch: &Scratch, path: &str) -> Vec<String> {
    listed(scratch, path).iter().map(|entry| entry["target"].as_str().unwrap().to_owned()).collect()
}

pub fn size(scratch: &Scratch, path: impl AsRef<Path>) -> u64 {
    scratch.path(path).metadata().unwrap().len()
}

/// Runs `fatlink COMMAND FILE`, which must leave the file as it was and give `reason`.
#[track_caller]
pub fn assert_skipped(scratch: &Scratch, command: &str, file: &str, reason: &str) {
    let before = scratch.read(file);
    let outcome = scratch.fatlink(command).arg(file).succeeds();
    assert!(outcome.stdout.contains(&format!("{file}: skipped: ")) && outcome.stdout.contains(reason), "{outcome:?}");
    assert!(scratch.read(file) == before, "{file} changed");
}

/// Runs `fatlink COMMAND FILE`, which must make the file smaller, and a second time, which must change nothing.
#[track_caller]
pub fn assert_shrinks(scratch: &Scratch, command: &str, file: &str) {
    let before = size(scratch, file);
    let outcome = scratch.fatlink(command).arg(file).succeeds();
    let after = scratch.read(file);
    assert!((after.len() as u64) < before && !outcome.stdout.contains("skipped"), "{outcome:?}");
    scratch.fatlink(command).arg(file).succeeds();
    assert!(scratch.read(file) == after, "a second run changed {file}");
}

/// The files in `folder` whose names start and end so.
pub fn files_like(folder: &Path, start: &str, end: &str) -> Vec<PathBuf> {
    let is_like = |path: &PathBuf| {
        path.file_name().unwrap().to_str().is_some_and(|name| name.starts_with(start) && name.contains(end))
    };
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(is_like).collect()
}

pub fn dpctl_package() -> PathBuf {
    files_like(&reference("dpctl/lib"), "python3", ".")[0].join("site-packages/dpctl")
}

/// A hash of what that copy of dpctl computes on the CPU, for each of eight operations.
#[track_caller]
pub fn dpctl_results(scratch: &Scratch, package: &Path) -> String {
    let mut python = scratch.command(reference("dpctl/bin/python"));
    python.arg("-B").arg(project("tests/suite/shrink/dpctl_results.py")).arg(package);
    python.env("PYTHONPATH", package.parent().unwrap()).env("LD_LIBRARY_PATH", reference("dpctl/lib"));
    let results = python.env("OCL_ICD_FILENAMES", reference("dpctl/lib/libintelocl.so")).succeeds().stdout;
    assert_eq!(results.lines().count(), 8);
    results
}
