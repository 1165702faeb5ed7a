//! Pruning the files that hold other files' device code, such as the archive that a library has for each GPU.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::examine::with_code;
use super::follow::follow;
use super::holder_index::HolderIndexes;
use super::keep::{PruningSummary, refusal, serves_any};
use crate::base::memory::ok_unless_exhausted;
use crate::formats::gpu::Gpu;
use crate::io::quoted;
use crate::sys::files::{self, identity};
use crate::tree::{Tree, TreeFile};

/// The holders whose code is all for other GPUs, and the links to them. `contents` has one item for each of the tree's
/// files. Refuses to take the last code of any library, whether that is among the files or not.
pub fn spare(tree: &Tree, contents: &[Option<PruningSummary>], keep: &[Gpu]) -> Result<HashSet<PathBuf>> {
    let with_code = || tree.files.iter().zip(contents).filter_map(|(file, code)| Some((file, code.as_ref()?)));
    let going = Vec::from_iter(with_code().filter(|(_, code)| code.is_spare && !code.owners.is_empty()));
    if going.is_empty() {
        return Ok(HashSet::new());
    }
    let mut targets: BTreeMap<&[u8], Vec<Gpu>> = BTreeMap::new();
    for (owner, gpus) in with_code().flat_map(|(_, code)| &code.owners) {
        targets.entry(owner).or_default().extend_from_slice(gpus);
    }
    for (file, code) in &going {
        for owner in code.owners.keys() {
            let library = format!("{}, which {} holds code of", owner.escape_ascii(), quoted(file.path()));
            ensure_served(&library, &targets[&owner[..]], keep)?;
        }
    }
    let indexes = HolderIndexes::default();
    // Two installs in one tree have libraries of the same name, and each finds only its own holders.
    for (file, _) in with_code().filter(|(_, code)| code.has_references) {
        ensure_served(&quoted(file.path()), &followed_targets(file, &indexes)?, keep)?;
    }

    let on_disk = going.iter().filter(|(file, _)| !file.is_in_wheel());
    let files = HashSet::<_>::from_iter(on_disk.map(|(file, _)| identity(&file.metadata)));
    let leads_to_one = |path: &PathBuf| files::metadata(path).is_ok_and(|found| files.contains(&identity(&found)));
    let links = tree.others.iter().map(|(name, _)| &name.path).filter(|path| leads_to_one(path));
    Ok(going.iter().flat_map(|(file, _)| &file.names).map(|name| &name.path).chain(links).cloned().collect())
}

fn ensure_served(library: &str, targets: &[Gpu], keep: &[Gpu]) -> Result<()> {
    if !targets.is_empty() && !targets.iter().any(|target| serves_any(target, keep)) {
        bail!(refusal(library, &BTreeSet::from_iter(targets.iter().map(|gpu| gpu.processor.clone()))));
    }
    Ok(())
}

/// A damaged file has none here, and gets its error when its turn comes.
fn followed_targets(file: &TreeFile, indexes: &HolderIndexes) -> Result<Vec<Gpu>> {
    let followed = ok_unless_exhausted(with_code(file, |_, found| follow(file, found, indexes)))?;
    Ok(followed.flatten().flatten().map(|followed| followed.targets()).unwrap_or_default())
}
