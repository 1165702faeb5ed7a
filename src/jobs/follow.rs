//! Following a file's references to the files that hold its device code, as its runtime would.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use crate::formats::container::{self, DeviceCode, Found, Reference, SearchPath};
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;
use crate::io::{AtPath, Input, quoted};
use crate::sys::text::{path_from_bytes, to_bytes};
use crate::tree::TreeFile;

/// A file that references lead to.
pub struct Holder<'a> {
    pub path: &'a Path,
    pub input: &'a Input,
    /// Whether the command comes to it anyway, as one of its own files.
    pub is_walked: bool,
    /// What lies around its code, which has been taken out.
    pub rest: Found<'a>,
    /// What a runtime would take from it, each with the index of the bundle that refers to it.
    pub code: Vec<(usize, DeviceCode<'a>)>,
    /// What is wrong with it, or missing from it.
    pub faults: Vec<String>,
}

/// What a file's references come to.
pub struct Followed<T> {
    /// What to call one of the holders.
    pub noun: &'static str,
    /// Where they were looked for.
    pub searched: Vec<PathBuf>,
    /// A result for each holder that was found. Errors name it.
    pub holders: Vec<Result<T>>,
}

impl<T> Followed<T> {
    /// What to say if no holder was found.
    pub fn absence(&self) -> Option<String> {
        let searched = Vec::from_iter(self.searched.iter().map(|path| quoted(path))).join(" or ");
        self.holders.is_empty().then(|| format!("its device code is in a {}, and none is at {searched}", self.noun))
    }
}

/// Gives `work` each holder of the file's code in turn. `None` for a file with no references.
pub fn follow<T>(
    file: &TreeFile,
    found: &Found,
    mut work: impl FnMut(Holder) -> Result<T>,
) -> Result<Option<Followed<T>>> {
    let numbered = found.code.iter().enumerate();
    let references = Vec::from_iter(numbered.filter_map(|(index, code)| Some((index, code.reference.as_ref()?))));
    let Some(search) = references.first().map(|(_, reference)| &*reference.search) else { return Ok(None) };
    let directory = file.real_directory()?;

    let (mut holders, mut met, mut wanted) = (Vec::new(), HashSet::new(), WantedBundles::new(&references));
    for pattern in &search.paths {
        for (holder, named_for) in matches(file, &directory, pattern, search)? {
            if met.insert(holder.path().to_owned()) {
                holders.push(holder.open().and_then(|input| {
                    let is_walked = file.was_walked_with(&holder);
                    wanted.take_from(&input, named_for, is_walked).and_then(&mut work).at(holder.path())
                }));
            }
        }
    }
    let searched = search.paths.iter().map(|pattern| path_from_bytes(pattern)).collect();
    Ok(Some(Followed { noun: search.noun, searched, holders }))
}

struct WantedBundles<'r> {
    references: &'r [(usize, &'r Reference<'r>)],
    /// The first bundle that has each number.
    bundles: HashMap<u32, usize>,
    /// The first holder with any code for a target decides for it, even if it lacks a key.
    decided: BTreeSet<String>,
}

impl<'r> WantedBundles<'r> {
    fn new(references: &'r [(usize, &'r Reference<'r>)]) -> Self {
        let bundles = references.iter().rev().map(|(index, reference)| (reference.number, *index)).collect();
        Self { references, bundles, decided: BTreeSet::new() }
    }

    fn take_from<'a>(&mut self, input: &'a Input, named_for: Option<Gpu>, is_walked: bool) -> Result<Holder<'a>> {
        let search = &self.references[0].1.search;
        let mut rest = container::find(input)?;
        ensure!(!rest.owners().is_empty(), "it is no {} with code in it", search.noun);
        let target_of = |code: &DeviceCode| code.ids().next().map(|id| EntryId::parse(id).gpu());
        let targets = BTreeMap::from_iter(rest.code.iter().filter_map(target_of).map(|gpu| (gpu.to_string(), gpu)));
        let mut faults = Vec::new();
        if let Some(gpu) = named_for.filter(|gpu| !targets.values().any(|target| target.may_serve(gpu))) {
            faults.push(format!("it is named for {gpu}, and has no code for that GPU"));
        }

        let fresh = targets.into_keys().filter(|target| self.decided.insert(target.clone()));
        let mut held: BTreeMap<String, HashSet<u32>> = fresh.map(|target| (target, HashSet::new())).collect();
        let mut code = Vec::new();
        for mut piece in std::mem::take(&mut rest.code) {
            let number = piece.member.and_then(|key| search.number_in(key));
            let numbers = target_of(&piece).and_then(|target| held.get_mut(&target.to_string()));
            let Some((number, numbers)) = number.zip(numbers) else { continue };
            if let Some(&bundle) = self.bundles.get(&number).filter(|_| numbers.insert(number)) {
                piece.member = None;
                code.push((bundle, piece));
            }
        }
        for (target, numbers) in held.into_iter().filter(|(_, numbers)| numbers.len() < self.bundles.len()) {
            let first = self.references.iter().find(|(_, reference)| !numbers.contains(&reference.number));
            let key = first.context("a key is both held and missing")?.1.key();
            let more = match self.bundles.len() - numbers.len() - 1 {
                0 => String::new(),
                more => format!(", and {more} more of its keys"),
            };
            faults.push(format!("for {target} it lacks the key {}{more}", key.escape_ascii()));
        }
        code.sort_by_key(|&(index, _)| index);
        Ok(Holder { path: input.path(), input, is_walked, rest, code, faults })
    }
}

/// The files that a search path stands for, in order, each with the target that took the placeholder's place.
fn matches(
    file: &TreeFile,
    directory: &Path,
    pattern: &[u8],
    search: &SearchPath,
) -> Result<Vec<(TreeFile, Option<Gpu>)>> {
    let existing = |parts: &[&[u8]]| file.neighbour(&directory.join(path_from_bytes(&parts.concat())));
    let Some(at) = memmem::find(pattern, search.placeholder.as_bytes()) else {
        return Ok(Vec::from_iter(existing(&[pattern])?.map(|holder| (holder, None))));
    };
    let (before, after) = (&pattern[..at], &pattern[at + search.placeholder.len()..]);
    let (parent, prefix) = before.split_at(memchr::memrchr(b'/', before).map_or(0, |slash| slash + 1));
    let suffix = &after[..memchr::memchr(b'/', after).unwrap_or(after.len())];
    let mut found = Vec::new();
    for name in file.names_in(&directory.join(path_from_bytes(parent)))? {
        let name = to_bytes(&name);
        let target = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
        if let Some((target, gpu)) = target.and_then(|target| Some((target, target_named(target)?))) {
            found.extend(existing(&[before, target, after])?.map(|holder| (holder, Some(gpu))));
        }
    }
    Ok(found)
}

/// `None` for text that no device reports as its name.
fn target_named(text: &[u8]) -> Option<Gpu> {
    let is_plain = text.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b':' | b'+' | b'-'));
    str::from_utf8(text).ok().filter(|text| is_plain && text.starts_with("gfx"))?.parse().ok()
}
