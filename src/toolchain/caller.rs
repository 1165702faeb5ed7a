//! The compiler driver that started us, and where it would have looked for a tool had the shim not been first.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use object::elf;

use super::link_line::LinkLine;
use super::{response_files, sniff};
use crate::formats::response_file::Quoting;
use crate::io::ScratchDir;
use crate::sys::conventions::program_name;
use crate::sys::process::{grandparent, parent_command_line, parent_program, set_program_name};
use crate::sys::text::{from_bytes, path_from_bytes, strip_prefix, to_bytes};

/// What the parent process says about the toolchain in use. Empty when the parent is no compiler driver.
#[derive(Debug, Default, PartialEq)]
pub struct Caller {
    /// The directories of clang's `-B` options. gcc passes its own on through `COMPILER_PATH`.
    pub prefixes: Vec<PathBuf>,
    /// clang's own directory, which holds the tools of the same release.
    pub home: Option<PathBuf>,
    /// After its own directory, clang looks beside the GCC installation whose libraries it links.
    pub gcc_tools: Vec<PathBuf>,
    /// The triple that clang compiles for. A cross toolchain's tools carry it as a prefix.
    pub target: Option<String>,
    /// The `X` of `-fuse-ld=X`.
    pub linker: Option<String>,
    /// Whether the parent is clang or gcc at all.
    pub is_driver: bool,
}

impl Caller {
    pub fn of_this_process() -> Self {
        match parent_program() {
            Ok(program) if is_clang(&program) => Self::clang(&program, &parent_command_line().unwrap_or_default()),
            _ => Self { is_driver: env::var_os("COLLECT_GCC").is_some(), ..Self::default() },
        }
    }

    /// As [`Caller::of_this_process`], with what the link line shows of a cross toolchain or a Red Hat toolset.
    pub fn of_host_link(line: &LinkLine) -> Self {
        let mut caller = Self::of_this_process();
        if caller.home.is_some() {
            caller.gcc_tools = line.library_directories().iter().find_map(|path| gcc_tools(path)).unwrap_or_default();
        } else {
            // The caller is unknown: a makefile that asked a cross compiler for its linker, or clang without `/proc`.
            caller.target = foreign_target(line);
        }
        caller
    }

    fn clang(program: &Path, command_line: &[u8]) -> Self {
        let args = split_command_line(command_line);
        let called_as = Path::new(&args[0]);
        let mut caller = Self {
            home: program.parent().map(Path::to_path_buf),
            target: program_name(called_as).split_once("-clang").map(|(triple, _)| triple.to_owned()),
            is_driver: true,
            ..Self::default()
        };
        let args = all_options(&args[1..], program);
        let mut args = args.iter().map(to_bytes);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        while let Some(arg) = args.next() {
            if arg == b"-target" {
                caller.target = args.next().map(text);
            } else if let Some(triple) = arg.strip_prefix(b"--target=").or(arg.strip_prefix(b"--host-triple=")) {
                caller.target = Some(text(triple));
            } else if let Some(name) = arg.strip_prefix(b"-fuse-ld=") {
                caller.linker = (!name.is_empty() && name != b"ld" && !name.contains(&b'/')).then(|| text(name));
            } else if let Some(joined) = arg.strip_prefix(b"-B") {
                let directory = if joined.is_empty() { args.next() } else { Some(joined) };
                caller.prefixes.extend(directory.map(path_from_bytes));
            }
        }
        caller
    }

    /// The directories that clang searches between its prefixes and `PATH`.
    pub fn program_directories(&self) -> impl Iterator<Item = PathBuf> {
        self.home.iter().chain(&self.gcc_tools).cloned()
    }

    /// `name` as a cross toolchain for the caller's target spells it.
    pub fn cross_name(&self, name: &OsStr) -> Option<OsString> {
        let mut prefixed = OsString::from(format!("{}-", self.target.as_ref()?));
        prefixed.push(name);
        Some(prefixed)
    }
}

/// If clang started us through `--ld-path`, asks it which linker it would have started without that option. Only clang
/// knows its built-in defaults, such as ROCm's choice of lld.
pub fn linker_behind_ld_path() -> Option<PathBuf> {
    let parent = parent_program().ok().filter(|program| is_clang(program))?;
    // The new offload driver starts the linker through this wrapper.
    let is_wrapper = program_name(&parent).contains("linker-wrapper");
    let (program, command_line) = if is_wrapper { grandparent().ok()? } else { (parent, parent_command_line().ok()?) };
    is_clang(&program).then_some(())?;
    let command_line = split_command_line(&command_line);
    let (called_as, arguments) = command_line.split_first()?;
    let mut arguments = expand(arguments);
    arguments.remove(arguments.iter().rposition(|argument| to_bytes(argument).starts_with(b"--ld-path="))?);

    let scratch = ScratchDir::new().ok()?;
    let file = scratch.path().join("arguments");
    fs::write(&file, response_files::join(&arguments)).ok()?;
    let mut clang = Command::new(program);
    set_program_name(&mut clang, called_as);
    let jobs = clang.arg("-###").arg(response_files::argument(&file)).output().ok()?.stderr;
    let link = jobs.rsplit(|&byte| byte == b'\n').find(|line| line.starts_with(b" \""))?;
    let link = response_files::split(link, Quoting::Gnu).ok()?;
    let wrapped = link.iter().find_map(|argument| strip_prefix(argument, "--linker-path="));
    Some(wrapped.unwrap_or(link.first()?).into())
}

/// Splits arguments that are each ended by a zero byte.
fn split_command_line(command_line: &[u8]) -> Vec<OsString> {
    let arguments = command_line.strip_suffix(b"\0").unwrap_or(command_line).split(|&byte| byte == 0);
    arguments.map(|argument| from_bytes(argument).into_owned()).collect()
}

/// Expands clang's response files. clang has emptied one that is a pipe, and opening it could wait for ever.
fn expand(arguments: &[OsString]) -> Vec<OsString> {
    let readable = arguments.iter().filter(|argument| !response_files::is_pipe(argument));
    response_files::expand(&Vec::from_iter(readable.cloned())).unwrap_or_default()
}

/// All of clang's options: those of each `--config` file, then `arguments`, with response files expanded.
fn all_options(arguments: &[OsString], clang: &Path) -> Vec<OsString> {
    let arguments = expand(arguments);
    let joined = arguments.iter().filter_map(|arg| to_bytes(arg).strip_prefix(b"--config=").map(path_from_bytes));
    let separate =
        arguments.array_windows().filter(|[option, _]| option == "--config").map(|[_, name]| PathBuf::from(name));
    let configured = joined.chain(separate).flat_map(|name| {
        let path = if to_bytes(&name).contains(&b'/') { name } else { clang.with_file_name(name) };
        let text = fs::read_to_string(&path).unwrap_or_default();
        let options: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
        let options = options.join("\n").replace("<CFGDIR>", &path.with_file_name(".").to_string_lossy());
        expand(&response_files::split(options.as_bytes(), Quoting::Gnu).unwrap_or_default())
    });
    configured.chain(arguments.iter().cloned()).collect()
}

/// The usual triple of the machine that a link is for, if this machine's GNU ld cannot be expected to serve it.
fn foreign_target(line: &LinkLine) -> Option<String> {
    let (architecture, triple) = match line.inputs().find_map(|(_, path)| sniff::machine(path))? {
        elf::EM_X86_64 => ("x86_64", "x86_64-linux-gnu"),
        elf::EM_AARCH64 => ("aarch64", "aarch64-linux-gnu"),
        elf::EM_ARM => ("arm", "arm-linux-gnueabihf"),
        elf::EM_PPC64 => ("powerpc64", "powerpc64le-linux-gnu"),
        elf::EM_RISCV => ("riscv64", "riscv64-linux-gnu"),
        elf::EM_LOONGARCH => ("loongarch64", "loongarch64-linux-gnu"),
        _ => return None,
    };
    (architecture != env::consts::ARCH).then(|| triple.to_owned())
}

/// The directories of programs that go with `PREFIX/lib/gcc/TRIPLE/VERSION`, if `libraries` is such a path.
fn gcc_tools(libraries: &Path) -> Option<Vec<PathBuf>> {
    let for_target = libraries.parent()?;
    matches!(file_name(for_target.parent()?), "gcc" | "gcc-cross").then_some(())?;
    let prefix = libraries.join("../../../..");
    let toolset = libraries.to_string_lossy().contains("opt/rh/").then(|| prefix.join("bin"));
    Some([prefix.join(for_target.file_name()?).join("bin")].into_iter().chain(toolset).collect())
}

/// Also true of `clang-linker-wrapper`, `amdclang++` and Intel's `icpx`, which starts a `clang`.
fn is_clang(program: &Path) -> bool {
    let name = program_name(program);
    name.contains("clang") || name.starts_with("flang")
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_clang_was_told() {
        let line = b"/x/aarch64-linux-gnu-clang++\0-B\0/a b\0-B/c\0-fuse-ld=lld\0main.o\0";
        let caller = Caller::clang(Path::new("/llvm/bin/clang-22"), line);
        assert_eq!(caller.prefixes, [Path::new("/a b"), Path::new("/c")]);
        assert_eq!(caller.home.as_deref(), Some(Path::new("/llvm/bin")));
        assert_eq!(caller.linker.as_deref(), Some("lld"));
        assert_eq!(caller.cross_name("ld".as_ref()).unwrap(), "aarch64-linux-gnu-ld");
    }
}
