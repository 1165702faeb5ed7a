//! Linking runs of plain objects with `ld -r` first, so that the final link has few inputs.
//!
//! lld and mold map their inputs, and a process may have only so many mappings. Every section stays a section of its
//! own in a batch, so the final link orders, aligns and collects them as it would have.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::Result;
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, ReadCache, elf};
use rayon::prelude::*;

use super::RealTool;
use super::link_line::{Item, LinkLine};
use super::peek::open_regular;
use super::revised_line::RevisedLine;
use crate::io::threads;

pub const DEFAULT_SIZE: usize = 10_000;

/// Options whose effect depends on which file a section or symbol comes from, or that change how inputs are read.
#[rustfmt::skip]
const FORBIDDING: &[&str] = &[
    "T", "script", "dT", "default-script", "b", "format", "wrap", "remap-inputs", "remap-inputs-file", "reproduce",
    "icf", "fat-lto-objects",
];

/// Options that print the names of inputs where we cannot put the real ones back.
const NAMING_INPUTS: &[&str] = &["M", "print-map", "cref", "t", "trace", "y", "trace-symbol", "print-gc-sections"];

/// A linker that can keep sections apart under `-r`.
pub enum PartialLinker {
    Lld(RealTool),
    Gnu(RealTool),
}

pub enum Batched {
    /// The line now names this many batches, which may be none.
    Into(usize),
    /// A batch failed, and has said why.
    Failed(ExitStatus),
}

/// How many files a linker can map, with room left for its libraries, heap and threads.
pub fn mappable_files() -> usize {
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").ok().and_then(|text| text.trim().parse().ok());
    limit.unwrap_or(65_530) / 20 * 19
}

/// Replaces runs of plain objects by batches of at most `size`, if the line has more than that many.
/// Unless batches are `needed`, any doubt leaves the line as it is.
pub fn revise(
    line: &LinkLine,
    revised: &mut RevisedLine,
    linker: &PartialLinker,
    size: usize,
    needed: bool,
) -> Result<Batched> {
    if line.has(FORBIDDING) || (line.has(NAMING_INPUTS) && !needed) {
        return Ok(Batched::Into(0));
    }
    let (tool, options) = linker.command(line);
    let mut jobs = Vec::new();
    for words in plan(&plain_objects(line, revised), size.min(mappable_files())) {
        let inputs = &line.words[words.clone()];
        let output = revised.temporary("batch.o", inputs.iter().map(PathBuf::from).collect())?;
        let list = revised.response_file([&options, inputs, &["-o".into(), output.clone().into()]].concat())?;
        jobs.push((words, output, [line.flavor(), &["-r".into(), list]].concat()));
    }

    let results: Vec<_> = threads::parallel_up_to(jobs.len(), || {
        jobs.par_iter().with_max_len(1).map(|(_, _, arguments)| tool.capture(arguments)).collect::<Result<_>>()
    })?;
    // A direct link says what is wrong in its own words, and succeeds if it was only the batches' fault.
    if !needed && results.iter().any(|result| !result.status.success() || !result.stdout.is_empty()) {
        return Ok(Batched::Into(0));
    }
    for result in &results {
        let _ = io::stderr().write_all(&result.stdout);
        if !result.status.success() {
            return Ok(Batched::Failed(result.status));
        }
    }
    for (words, output, _) in jobs {
        revised.replace(words, output);
    }
    Ok(Batched::Into(results.len()))
}

impl PartialLinker {
    fn command(&self, line: &LinkLine) -> (&RealTool, Vec<OsString>) {
        let mut options = vec![OsString::from("--unique")];
        let tool = match self {
            // The batches already fill the job slots.
            Self::Lld(tool) => {
                options.push("--threads=1".into());
                tool
            }
            // Here a bare `--unique` misses the sections that the built-in script names.
            Self::Gnu(tool) => {
                let named = ["text", "data", "rodata", "bss", "tdata", "tbss", "gcc_except_table", "ctors", "dtors"];
                options.extend(named.map(|section| format!("--unique=.{section}*").into()));
                tool
            }
        };
        options.extend(line.values(&["m"]).last().into_iter().flat_map(|emulation| ["-m".into(), emulation.into()]));
        if line.has(&["allow-multiple-definition"]) || line.values(&["z"]).any(|keyword| keyword == "muldefs") {
            options.push("--allow-multiple-definition".into());
        }
        (tool, options)
    }
}

/// The indices of the words that name plain objects.
fn plain_objects(line: &LinkLine, revised: &RevisedLine) -> Vec<usize> {
    // Objects between these two options are linked only on demand, like an archive's members.
    let mut lazy = false;
    let candidates: Vec<_> = (line.items.iter())
        .filter_map(|item| match *item {
            Item::Option { name: name @ ("start-lib" | "end-lib"), .. } => {
                lazy = name == "start-lib";
                None
            }
            Item::Input { index, path } if !lazy && !revised.is_replaced(index) => Some((index, path)),
            _ => None,
        })
        .collect();
    threads::parallel_up_to(candidates.len() / 1000, || {
        candidates.par_iter().filter(|(_, path)| is_plain_object(path)).map(|&(index, _)| index).collect()
    })
}

fn is_plain_object(path: &Path) -> bool {
    // Linkers know the C runtime's start and end files by name.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_start_file = ["crtbegin", "crtend", "crt1.o", "crti.o", "crtn.o"].iter().any(|part| name.contains(part));
    let holds_only_code = |file| {
        let data = &ReadCache::new(file);
        let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let sections = header.sections(endian, data).ok()?;
        // gcc's LTO objects look like any other, but for sections that are left out of a link.
        let mut excluded =
            sections.iter().filter(|section| section.sh_flags(endian) & u64::from(elf::SHF_EXCLUDE) != 0);
        let is_lto = |section| sections.section_name(endian, section).is_ok_and(|name| name.starts_with(b".gnu.lto_"));
        Some(header.e_type(endian) == elf::ET_REL && !excluded.any(is_lto))
    };
    !is_start_file && open_regular(path).and_then(holds_only_code) == Some(true)
}

/// Cuts each run of consecutive `words` into batches of even length, so that they finish together.
fn plan(words: &[usize], size: usize) -> Vec<Range<usize>> {
    if words.len() <= size {
        return Vec::new();
    }
    let runs = words.chunk_by(|earlier, later| earlier + 1 == *later);
    let batches = runs.flat_map(|run| run.chunks(run.len().div_ceil(run.len().div_ceil(size))));
    batches.filter(|batch| batch.len() > 1).map(|batch| batch[0]..batch[0] + batch.len()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn batches_hold_only_plain_objects_in_order(
            words in prop::collection::btree_set(0..80_usize, 0..80),
            size in 1..30_usize,
        ) {
            let batches = plan(&Vec::from_iter(words.iter().copied()), size);
            prop_assert!(batches.is_sorted_by(|earlier, later| earlier.end <= later.start));
            for mut batch in batches {
                prop_assert!((2..=size).contains(&batch.len()));
                prop_assert!(batch.all(|word| words.contains(&word)));
            }
        }
    }
}
