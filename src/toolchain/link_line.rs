//! A linker's command line, read just far enough to tell its inputs from its options.
//!
//! GNU ld, gold, lld and mold share one syntax: a long option has one dash or two, and its value follows `=` or is the
//! next word; a one-letter option's value is joined to it or is the next word. Every other word is an input.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The one-letter options that take a value.
const LETTERS_WITH_VALUE: &[u8] = b"AFGILOPRTYabcefhlmouyz";

/// The long options whose value may be the next word. One that is missing here makes its value look like an input,
/// which is harmless unless that value names an object file.
#[rustfmt::skip]
const NAMES_WITH_VALUE: &[&str] = &[
    "Map", "Tbss", "Tdata", "Tldata-segment", "Trodata-segment", "Ttext", "Ttext-segment", "architecture", "assert",
    "audit", "auxiliary", "call-graph-ordering-file", "chroot", "compress-debug-sections", "compress-sections", "dT",
    "default-script", "defsym", "depaudit", "dependency-file", "dynamic-linker", "dynamic-list", "entry",
    "error-handling-script", "error-limit", "exclude-libs", "export-dynamic-symbol", "export-dynamic-symbol-list",
    "filter", "fini", "flavor", "format", "hash-style", "ignore-unresolved-symbol", "image-base", "in-implib",
    "incremental-base", "init", "just-symbols", "keep-unique", "library", "library-path", "mllvm", "mri-script",
    "oformat", "opt-remarks-filename", "opt-remarks-format", "opt-remarks-passes", "orphan-handling", "out-implib",
    "output", "plugin", "plugin-opt", "remap-inputs", "remap-inputs-file", "reproduce", "require-defined",
    "retain-symbols-file", "rpath", "rpath-link", "rsp-quoting", "script", "section-ordering-file", "section-start",
    "soname", "sort-section", "spare-dynamic-tags", "symbol-ordering-file", "sysroot", "thread-count", "threads",
    "trace-symbol", "undefined", "undefined-glob", "unresolved-symbols", "version-script", "wrap",
];

#[derive(Clone, Debug)]
pub enum Item<'a> {
    /// A file, and the index of its word.
    Input { index: usize, path: &'a Path },
    /// An option without its dashes, and the one or two words that spell it.
    Option { name: &'a str, value: Option<&'a OsStr>, words: Range<usize> },
}

#[derive(Debug)]
pub struct LinkLine<'a> {
    /// With response files expanded.
    pub words: &'a [OsString],
    pub items: Vec<Item<'a>>,
}

impl<'a> LinkLine<'a> {
    pub fn parse(words: &'a [OsString]) -> Self {
        let mut rest = words.iter().enumerate();
        let mut items = Vec::with_capacity(words.len());
        while let Some((index, word)) = rest.next() {
            items.push(match word.as_bytes() {
                word @ [b'-', _, ..] => {
                    let (name, value) = option(word, || rest.next().map(|(_, value)| value.as_os_str()));
                    Item::Option { name, value, words: index..words.len() - rest.len() }
                }
                _ => Item::Input { index, path: Path::new(word) },
            });
        }
        Self { words, items }
    }

    pub fn inputs(&self) -> impl Iterator<Item = (usize, &'a Path)> {
        self.items.iter().filter_map(|item| match *item {
            Item::Input { index, path } => Some((index, path)),
            Item::Option { .. } => None,
        })
    }

    /// The first of these options that the line has.
    pub fn find(&self, names: &[&str]) -> Option<&'a str> {
        self.options(names).next().map(|(name, _)| name)
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.find(names).is_some()
    }

    pub fn values(&self, names: &[&str]) -> impl Iterator<Item = &'a OsStr> {
        self.options(names).filter_map(|(_, value)| value)
    }

    /// The value that counts for an option that names one file: the last.
    pub fn file(&self, names: &[&str]) -> Option<&'a Path> {
        self.values(names).last().map(Path::new)
    }

    pub fn output(&self) -> &'a Path {
        self.file(&["o", "output"]).unwrap_or(Path::new("a.out"))
    }

    pub fn is_relocatable(&self) -> bool {
        self.has(&["r", "i", "relocatable", "Ur"])
    }

    /// lld's `-flavor NAME`, which it takes only as its first words and never from a response file.
    pub fn flavor(&self) -> &'a [OsString] {
        match self.words {
            [option, _, ..] if option == "-flavor" => &self.words[..2],
            _ => &[],
        }
    }

    /// The `-L` directories, which serve every `-l` wherever they stand.
    pub fn library_directories(&self) -> Vec<PathBuf> {
        let sysroot = self.file(&["sysroot"]).unwrap_or(Path::new("/"));
        let in_sysroot = |directory: &OsStr| {
            let bytes = directory.as_bytes();
            match bytes.strip_prefix(b"=/").or(bytes.strip_prefix(b"$SYSROOT/")) {
                Some(rest) => sysroot.join(OsStr::from_bytes(rest)),
                None => directory.into(),
            }
        };
        self.values(&["L", "library-path"]).map(in_sysroot).collect()
    }

    fn options(&self, names: &[&str]) -> impl Iterator<Item = (&'a str, Option<&'a OsStr>)> {
        self.items.iter().filter_map(move |item| match *item {
            Item::Option { name, value, .. } if names.contains(&name) => Some((name, value)),
            _ => None,
        })
    }
}

fn option<'a>(word: &'a [u8], next_word: impl FnOnce() -> Option<&'a OsStr>) -> (&'a str, Option<&'a OsStr>) {
    let text = |bytes| str::from_utf8(bytes).unwrap_or_default();
    let long = word.strip_prefix(b"--");
    let body = long.unwrap_or(&word[1..]);
    let (name, joined) = match memchr::memchr(b'=', body) {
        Some(equals) => (text(&body[..equals]), Some(OsStr::from_bytes(&body[equals + 1..]))),
        None => (text(body), None),
    };
    if NAMES_WITH_VALUE.binary_search(&name).is_ok() {
        return (name, joined.or_else(next_word));
    }
    match body {
        [letter] if long.is_none() && LETTERS_WITH_VALUE.contains(letter) => (name, next_word()),
        [b'b', value @ ..] if value == b"binary" => ("b", Some(OsStr::from_bytes(value))),
        // Other letters begin too many long options, such as `-export-dynamic`, and we need none of their values.
        [b'L' | b'T' | b'l' | b'm' | b'o' | b'z', value @ ..] if long.is_none() => {
            (text(&body[..1]), Some(OsStr::from_bytes(value)))
        }
        _ => (name, joined),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn the_table_is_sorted() {
        assert!(NAMES_WITH_VALUE.is_sorted());
    }

    #[test]
    fn the_value_of_an_option_is_no_input() {
        let words = words("-flavor gnu -R sym.o a.o --just-symbols sym.o -z now -export-dynamic b.o -Map=m c.o -o out");
        let inputs: Vec<_> = LinkLine::parse(&words).inputs().map(|(_, path)| path).collect();
        assert_eq!(inputs, ["a.o", "b.o", "c.o"].map(Path::new));
    }

    #[test]
    fn every_spelling_of_the_output_is_understood() {
        for line in ["-o x=y", "-ox=y", "--output x=y", "--output=x=y", "-o z -o x=y -orphan-handling=warn"] {
            assert_eq!(LinkLine::parse(&words(line)).output(), Path::new("x=y"), "{line}");
        }
    }
}
