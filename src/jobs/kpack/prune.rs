//! Choosing the kpack archives that `prune` deletes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{KpackCache, SplitLibrary};
use crate::base::memory::ok_unless_exhausted;
use crate::formats::gpu::Gpu;
use crate::io::quoted;
use crate::jobs::examine::with_code;
use crate::jobs::keep::{PruningSummary, refusal, serves_any};
use crate::sys::files::{self, identity};
use crate::tree::{Tree, TreeFile};

/// Returns the archives whose code is all for other GPUs, and the links to them. `contents` has one item for each of the tree's
/// files. Refuses to take the last code of any library, whether that is among the files or not.
pub fn removable_archives(tree: &Tree, contents: &[Option<PruningSummary>], keep: &[Gpu]) -> Result<HashSet<PathBuf>> {
    let with_code = || tree.files.iter().zip(contents).filter_map(|(file, code)| Some((file, code.as_ref()?)));
    let removable = Vec::from_iter(with_code().filter(|(_, code)| code.is_spare && !code.kpack_libraries.is_empty()));
    if removable.is_empty() {
        return Ok(HashSet::new());
    }
    let mut targets: BTreeMap<&[u8], Vec<Gpu>> = BTreeMap::new();
    for (name, gpus) in with_code().flat_map(|(_, code)| &code.kpack_libraries) {
        targets.entry(name).or_default().extend_from_slice(gpus);
    }
    for (file, code) in &removable {
        for name in code.kpack_libraries.keys() {
            let library = format!("{}, which {} holds code of", name.escape_ascii(), quoted(file.path()));
            ensure_served(&library, &targets[&name[..]], keep)?;
        }
    }
    let cache = KpackCache::default();
    // Two installs in one tree have libraries of the same name, and each finds only its own archives.
    for (file, _) in with_code().filter(|(_, code)| code.is_split) {
        ensure_served(&quoted(file.path()), &archived_targets(file, &cache)?, keep)?;
    }

    let on_disk = removable.iter().filter(|(file, _)| !file.is_in_wheel());
    let files = HashSet::<_>::from_iter(on_disk.map(|(file, _)| identity(&file.metadata)));
    let leads_to_one = |path: &PathBuf| files::metadata(path).is_ok_and(|found| files.contains(&identity(&found)));
    let links = tree.others.iter().map(|(name, _)| &name.path).filter(|path| leads_to_one(path));
    Ok(removable.iter().flat_map(|(file, _)| &file.names).map(|name| &name.path).chain(links).cloned().collect())
}

fn ensure_served(library: &str, targets: &[Gpu], keep: &[Gpu]) -> Result<()> {
    if !targets.is_empty() && !targets.iter().any(|target| serves_any(target, keep)) {
        bail!(refusal(library, &BTreeSet::from_iter(targets.iter().map(|gpu| gpu.processor.clone()))));
    }
    Ok(())
}

/// Returns no targets for a damaged file, whose error is reported when it is rewritten.
fn archived_targets(file: &TreeFile, cache: &KpackCache) -> Result<Vec<Gpu>> {
    let library = ok_unless_exhausted(with_code(file, |_, found| SplitLibrary::resolve(file, found, cache)))?;
    Ok(library.flatten().flatten().map(|library| library.targets()).unwrap_or_default())
}
