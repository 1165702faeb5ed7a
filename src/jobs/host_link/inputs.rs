//! The files that a host link reads, found as the linker finds them.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::formats::ar;
use crate::io::Input;
use crate::sys::text::{from_bytes, path_from_bytes, to_bytes};
use crate::toolchain::link_line::{LinkArgument, LinkLine};
use crate::toolchain::sniff;

/// This limits scripts that name scripts, and thin archives inside thin archives.
const MAX_NESTING: usize = 16;

/// A file named like a shared library may be a linker script, as `libc.so` is. One larger than this is not examined.
const LARGEST_LIBRARY_SCRIPT: u64 = 8 << 10;

/// The libraries that load device code, as `-l` names them.
const RUNTIMES: [&str; 2] = ["amdhip64", "sycl"];

pub struct LinkInputs {
    /// A file that the line names twice is here twice.
    pub files: Vec<LinkInput>,
    /// Whether the line names a HIP or SYCL runtime, even one that lies in the linker's built-in directories.
    pub has_runtime: bool,
}

#[derive(Clone)]
pub struct LinkInput {
    pub path: PathBuf,
    pub size: u64,
    /// The words that name it. `None` for a member of a thin archive, or a file that a script names.
    pub words: Option<Range<usize>>,
}

impl LinkInputs {
    pub fn find(line: &LinkLine) -> Self {
        let mut search = InputSearch {
            directories: line.library_directories(),
            static_only: false,
            libraries: HashMap::new(),
            opened: HashSet::new(),
            files: Vec::new(),
        };
        let mut saved_states = Vec::new();
        for argument in &line.arguments {
            match argument.clone() {
                LinkArgument::Input { index, path } => search.add(regular_file(path.into()), Some(index..index + 1), 0),
                LinkArgument::Option { name: "l" | "library", value: Some(name), words } => {
                    search.add_library(name, Some(words), 0)
                }
                LinkArgument::Option { name: "Bstatic" | "static" | "dn" | "non_shared", .. } => {
                    search.static_only = true
                }
                LinkArgument::Option { name: "Bdynamic" | "dy" | "call_shared", .. } => search.static_only = false,
                LinkArgument::Option { name: "push-state", .. } => saved_states.push(search.static_only),
                LinkArgument::Option { name: "pop-state", .. } => {
                    search.static_only = saved_states.pop().unwrap_or_default()
                }
                LinkArgument::Option { .. } => {}
            }
        }
        let has_runtime = search.libraries.keys().any(|(name, _)| is_runtime(name))
            || search.files.iter().any(|file| is_runtime_file(&file.path));
        Self { files: search.files, has_runtime }
    }

    /// The HIP and SYCL runtimes that the output is linked against.
    pub fn runtimes(&self) -> Vec<PathBuf> {
        let named = self.files.iter().map(|file| &file.path).filter(|path| is_runtime_file(path));
        named.filter(|path| sniff::head(path).starts_with(&object::elf::ELFMAG)).cloned().collect()
    }

    /// The files that may be copied into the output. An archive counts once, however often it is named.
    pub fn linked_in(&self) -> Vec<&LinkInput> {
        let mut seen = HashSet::new();
        let files = self.files.iter().filter(|file| !is_shared_library(&file.path));
        files.filter(|file| is_object(&file.path) || seen.insert(&file.path)).collect()
    }
}

struct InputSearch {
    directories: Vec<PathBuf>,
    static_only: bool,
    /// What each `-l` found, by its name and `static_only`. Drivers repeat libraries, and a search is slow.
    libraries: HashMap<(Vec<u8>, bool), Option<LinkInput>>,
    opened: HashSet<PathBuf>,
    files: Vec<LinkInput>,
}

impl InputSearch {
    fn add(&mut self, found: Option<LinkInput>, words: Option<Range<usize>>, depth: usize) {
        let Some(LinkInput { path, size, .. }) = found else { return };
        let names_no_others = is_object(&path) || (is_shared_library(&path) && size > LARGEST_LIBRARY_SCRIPT);
        if !names_no_others && depth < MAX_NESTING && self.opened.insert(path.clone()) {
            self.add_files_named_in(&path, depth + 1);
        }
        self.files.push(LinkInput { path, size, words });
    }

    fn add_files_named_in(&mut self, path: &Path, depth: usize) {
        let head = sniff::head(path);
        if head.starts_with(&object::archive::THIN_MAGIC) {
            let Ok(bytes) = Input::open(path) else { return };
            for member in ar::members(&bytes).unwrap_or_default() {
                self.add(regular_file(sniff::thin_member(path, member.name)), None, depth);
            }
        } else if !head.contains(&0) && !ar::is_archive(&head) {
            let Ok(script) = Input::open(path) else { return };
            for name in script_inputs(&script) {
                match name.strip_prefix(b"-l") {
                    Some(library) => self.add_library(&from_bytes(library), None, depth),
                    None => {
                        let nearby = [path_from_bytes(name), path.with_file_name(from_bytes(name))]
                            .into_iter()
                            .find_map(regular_file);
                        self.add(nearby.or_else(|| self.search(&[name])), None, depth);
                    }
                }
            }
        }
    }

    fn add_library(&mut self, name: &OsStr, words: Option<Range<usize>>, depth: usize) {
        let name = to_bytes(name);
        let key = (name.to_vec(), self.static_only);
        let found = self.libraries.get(&key).cloned().unwrap_or_else(|| {
            let [shared, archive] = [&b".so"[..], b".a"].map(|suffix| [b"lib", name, suffix].concat());
            let found = match name.strip_prefix(b":") {
                Some(exact) => self.search(&[exact]),
                None if self.static_only => self.search(&[&archive]),
                None => self.search(&[&shared, &archive]),
            };
            self.libraries.insert(key, found.clone());
            found
        });
        self.add(found, words, depth);
    }

    fn search(&self, names: &[&[u8]]) -> Option<LinkInput> {
        let in_directory = |directory| names.iter().map(move |name| Path::join(directory, from_bytes(name)));
        self.directories.iter().map(PathBuf::as_path).flat_map(in_directory).find_map(regular_file)
    }
}

/// The files and `-l` libraries in a linker script's `INPUT` and `GROUP` commands.
pub fn script_inputs(script: &[u8]) -> Vec<&[u8]> {
    let (mut names, mut depth, mut listing) = (Vec::new(), 0_usize, false);
    let mut rest = script;
    while let Some(&first) = rest.first() {
        let until = |end: &[u8], from: usize| memchr::memmem::find(&rest[from..], end).map(|at| from + at + end.len());
        let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"(),;".contains(byte);
        let length = match first {
            b'/' if rest.starts_with(b"/*") => until(b"*/", 2),
            b'"' => until(b"\"", 1),
            _ => rest.iter().position(is_separator).map(|length| length.max(1)),
        };
        let token;
        (token, rest) = rest.split_at(length.unwrap_or(rest.len()));
        match token {
            b"(" => depth += 1,
            b")" => depth = depth.saturating_sub(1),
            [b'/', b'*', ..] | b"AS_NEEDED" => {}
            _ if is_separator(&first) => {}
            _ if depth == 0 => listing = matches!(token, b"INPUT" | b"GROUP"),
            [b'"', name @ .., b'"'] | name if listing => names.push(name),
            _ => {}
        }
    }
    names
}

fn regular_file(path: PathBuf) -> Option<LinkInput> {
    let size = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?.len();
    Some(LinkInput { path, size, words: None })
}

fn is_runtime(library: &[u8]) -> bool {
    let name = library.strip_prefix(b":lib").unwrap_or(library);
    RUNTIMES.iter().any(|runtime| name.starts_with(runtime.as_bytes()))
}

fn is_runtime_file(path: &Path) -> bool {
    file_name(path).strip_prefix(b"lib").is_some_and(is_runtime) && is_shared_library(path)
}

fn file_name(path: &Path) -> &[u8] {
    to_bytes(path.file_name().unwrap_or_default())
}

fn is_object(path: &Path) -> bool {
    file_name(path).ends_with(b".o")
}

fn is_shared_library(path: &Path) -> bool {
    file_name(path).split(|&byte| byte == b'.').rev().find(|part| !part.iter().all(u8::is_ascii_digit)) == Some(b"so")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_names_its_inputs() {
        let script = b"/* GROUP(no) */ OUTPUT_FORMAT(elf64)\r\nGROUP ( /a.so \"b c.a\", AS_NEEDED ( -lm ) )INPUT(d.o)";
        assert_eq!(script_inputs(script), [&b"/a.so"[..], b"b c.a", b"-lm", b"d.o"]);
        for length in 0..script.len() {
            assert!(script_inputs(&script[..length]).len() <= 4);
        }
    }
}
