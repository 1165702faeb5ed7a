//! Following a file's references to the holders of its device code, as its runtime would.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use memchr::memmem;

use super::holder_index::{HolderIndex, HolderIndexes};
use crate::formats::container::{DeviceCode, FoundCode, HeldCode, Reference};
use crate::formats::gpu::Gpu;
use crate::io::quoted;
use crate::sys::text::{path_from_bytes, to_bytes};
use crate::tree::TreeFile;

/// One holder, as one of the files that refer to it sees it.
pub struct Holder {
    pub path: PathBuf,
    pub index: Arc<HolderIndex>,
    /// What the holder lacks that the referring file needs.
    pub faults: Vec<String>,
    /// What a runtime would take from it, each with the index of the bundle that refers to it.
    taken: Vec<(usize, HeldCode)>,
}

impl Holder {
    /// The code that a runtime would take, with the index of each bundle. A holder that is among the command's own
    /// files gives none, since it gets its own turn.
    pub fn code(&self) -> Result<Vec<(usize, DeviceCode<'_>)>> {
        let Some(input) = &self.index.input else { return Ok(Vec::new()) };
        self.taken.iter().map(|(bundle, held)| Ok((*bundle, held.in_file(input)?))).collect()
    }
}

/// What a file's references lead to.
pub struct HeldElsewhere {
    /// The word for a holder in a message.
    pub noun: &'static str,
    /// Where they were looked for.
    searched: Vec<PathBuf>,
    /// A result for each holder that was found. Errors name it.
    pub holders: Vec<Result<Holder>>,
    /// The paths that are meant for one GPU's holder and lead to no file.
    pub lost: Vec<PathBuf>,
}

impl HeldElsewhere {
    /// What to say if no holder was found.
    pub fn absence(&self) -> Option<String> {
        let searched = Vec::from_iter(self.searched.iter().map(|path| quoted(path))).join(" or ");
        self.holders.is_empty().then(|| format!("its device code is in a {}, and none is at {searched}", self.noun))
    }

    /// The targets that the holders have some of the file's code for.
    pub fn targets(&self) -> Vec<Gpu> {
        let holders = self.holders.iter().flatten();
        let taken =
            holders.flat_map(|Holder { index, taken, .. }| taken.iter().map(move |(_, held)| (&held.id, index)));
        BTreeMap::from_iter(taken).into_iter().map(|(id, index)| index.targets[id].clone()).collect()
    }
}

/// Gives `None` for a file with no references.
pub fn follow(file: &TreeFile, found: &FoundCode, indexes: &HolderIndexes) -> Result<Option<HeldElsewhere>> {
    let numbered = found.code.iter().enumerate();
    let references = Vec::from_iter(numbered.filter_map(|(index, code)| Some((index, code.reference.as_ref()?))));
    let Some(search) = references.first().map(|(_, reference)| &*reference.search) else { return Ok(None) };
    let directory = file.real_directory()?;

    let (mut holders, mut wanted) = (Vec::new(), WantedBundles::new(&references));
    let (mut met_paths, mut met_names, mut lost) = (HashSet::new(), HashSet::new(), Vec::new());
    for pattern in &search.paths {
        for (path, named_for) in expand(file, &directory, pattern, search.placeholder)? {
            let Some(holder) = file.neighbour(&directory.join(&path))? else {
                lost.extend(is_named_for_a_gpu(&path).then_some(path));
                continue;
            };
            met_names.insert(path.file_name().map(ToOwned::to_owned));
            if met_paths.insert(holder.path().to_owned()) {
                let index = indexes.of(&holder, search.noun, file.was_walked_with(&holder));
                holders.push(index.map(|index| wanted.take_from(holder.path(), index, named_for)));
            }
        }
    }
    // Several paths may be tried for one holder, and it need lie at only one of them.
    lost.retain(|path| met_names.insert(path.file_name().map(ToOwned::to_owned)));
    let searched = search.paths.iter().map(|pattern| path_from_bytes(pattern)).collect();
    Ok(Some(HeldElsewhere { noun: search.noun, searched, holders, lost }))
}

/// A path with any other name may be no more than a fallback.
fn is_named_for_a_gpu(path: &Path) -> bool {
    path.file_name().is_some_and(|name| memmem::find(to_bytes(name), b"gfx").is_some())
}

struct WantedBundles<'r> {
    references: &'r [(usize, &'r Reference<'r>)],
    /// The index of the first bundle that has each number.
    bundles: HashMap<u32, usize>,
    /// The first holder with any code for an ID decides for it, even if it lacks a key.
    decided: BTreeSet<String>,
}

impl<'r> WantedBundles<'r> {
    fn new(references: &'r [(usize, &'r Reference<'r>)]) -> Self {
        let bundles = references.iter().rev().map(|(index, reference)| (reference.number, *index)).collect();
        Self { references, bundles, decided: BTreeSet::new() }
    }

    fn take_from(&mut self, path: &Path, index: Arc<HolderIndex>, named_for: Option<Gpu>) -> Holder {
        let search = &self.references[0].1.search;
        let (mut faults, mut taken) = (Vec::new(), Vec::new());
        if let Some(gpu) = named_for.filter(|gpu| !index.targets.values().any(|target| target.may_serve(gpu))) {
            faults.push(format!("it is named for {gpu}, and has no code for that GPU"));
        }

        let undecided = index.targets.keys().filter(|&id| self.decided.insert(id.clone()));
        let mut numbers_by_id = BTreeMap::from_iter(undecided.map(|id| (id, HashSet::new())));
        for held in index.code.get(search.owner).into_iter().flatten() {
            let Some((number, numbers)) = search.number_in(&held.key).zip(numbers_by_id.get_mut(&held.id)) else {
                continue;
            };
            let bundle = self.bundles.get(&number).filter(|_| numbers.insert(number));
            taken.extend(bundle.map(|&bundle| (bundle, held.clone())));
        }
        for (id, numbers) in numbers_by_id {
            let lacking = self.references.iter().find(|(_, reference)| !numbers.contains(&reference.number));
            let Some((_, first)) = lacking else { continue };
            let more = match self.bundles.len() - numbers.len() - 1 {
                0 => String::new(),
                more => format!(", and {more} more of its keys"),
            };
            faults.push(format!("for {} it lacks the key {}{more}", index.targets[id], first.key().escape_ascii()));
        }
        taken.sort_by_key(|&(bundle, _)| bundle);
        Holder { path: path.to_owned(), index, faults, taken }
    }
}

/// The paths that a search path stands for, in order, each with the target that took the placeholder's place.
fn expand(file: &TreeFile, directory: &Path, pattern: &[u8], placeholder: &str) -> Result<Vec<(PathBuf, Option<Gpu>)>> {
    let Some(at) = memmem::find(pattern, placeholder.as_bytes()) else {
        return Ok(vec![(path_from_bytes(pattern), None)]);
    };
    let (before, after) = (&pattern[..at], &pattern[at + placeholder.len()..]);
    let (parent, prefix) = before.split_at(memchr::memrchr(b'/', before).map_or(0, |slash| slash + 1));
    let suffix = &after[..memchr::memchr(b'/', after).unwrap_or(after.len())];
    let names = file.names_in(&directory.join(path_from_bytes(parent)))?;
    let paths = names.iter().filter_map(|name| {
        let target = to_bytes(name).strip_prefix(prefix)?.strip_suffix(suffix)?;
        Some((path_from_bytes(&[before, target, after].concat()), Some(target_named(target)?)))
    });
    Ok(paths.collect())
}

/// Gives `None` for text that no device reports as its name.
fn target_named(text: &[u8]) -> Option<Gpu> {
    let is_plain = text.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b':' | b'+' | b'-'));
    str::from_utf8(text).ok().filter(|text| is_plain && text.starts_with("gfx"))?.parse().ok()
}
