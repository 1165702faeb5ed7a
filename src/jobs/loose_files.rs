//! Which files `prune --delete-files` may delete: those that are nothing but code for other GPUs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::keep::PruningSummary;
use crate::formats::gpu::Gpu;
use crate::sys::files;
use crate::tree::{Tree, TreeName};

#[derive(Default)]
pub struct LooseFiles<'a> {
    /// The names of such files, and the links to them. Each goes unless something that stays leads to it.
    pub candidates: HashSet<&'a Path>,
    /// Whether some other GPU's code stays, because its path or a link's says that it serves a kept GPU.
    pub is_any_borrowed: bool,
}

/// `contents` has one item for each of the tree's files.
pub fn survey<'a>(tree: &'a Tree, contents: &[Option<PruningSummary>], keep: &[Gpu]) -> LooseFiles<'a> {
    let mentions_any = |name: &TreeName, gpus: &[Gpu]| gpus.iter().any(|gpu| mentions(tree.relative(name), gpu));
    let real = |name: &TreeName| files::canonicalize(&name.path).ok();
    let has_links = tree.links().next().is_some();
    // One GPU is often served with another's code: by a link such as `gfx941 -> gfx942`, or by a copy.
    let lent: HashSet<PathBuf> = tree.links().filter(|link| mentions_any(link, keep)).filter_map(real).collect();
    let is_lent = |name: &TreeName| {
        let directory = || files::canonicalize(Path::new(".").join(name.path.parent().unwrap_or(&name.path))).ok();
        let is_below_lent = |path: PathBuf| path.ancestors().any(|above| lent.contains(above));
        !lent.is_empty() && real(name).into_iter().chain(directory()).any(is_below_lent)
    };

    let (mut loose, mut going) = (LooseFiles::default(), HashSet::new());
    for (file, contents) in tree.files.iter().zip(contents) {
        let Some(PruningSummary { targets, .. }) = contents.as_ref().filter(|contents| contents.may_be_deleted) else {
            continue;
        };
        let is_borrowed = |name: &TreeName| (mentions_any(name, keep) && !mentions_any(name, targets)) || is_lent(name);
        if file.names.iter().any(is_borrowed) {
            loose.is_any_borrowed = true;
        } else if file.metadata.is_file() {
            loose.candidates.extend(file.names.iter().map(|name| name.path.as_path()));
            going.extend(file.names.iter().filter(|_| has_links).filter_map(real));
        }
    }
    // A link under a name that tells no GPU may be what a program opens on every GPU, so it stays, with its file.
    let is_for_other_gpu = |link: &&TreeName| {
        let is_known = |word: &str| word.parse().is_ok_and(|gpu: Gpu| gpu.is_known());
        tree.relative(link).to_string_lossy().split(is_separator).any(is_known) && !is_lent(link)
    };
    let dead =
        tree.links().filter(is_for_other_gpu).filter(|link| real(link).is_some_and(|file| going.contains(&file)));
    loose.candidates.extend(dead.map(|link| link.path.as_path()));
    loose
}

/// Whether a path has the GPU's name as a word, as `gfx90a/k.co` and `k_gfx90a.co` do.
fn mentions(path: &Path, gpu: &Gpu) -> bool {
    let path = path.to_string_lossy();
    let is_word = |(start, name): (usize, &str)| path[start + name.len()..].chars().next().is_none_or(is_separator);
    path.match_indices(&gpu.processor).any(is_word)
}

fn is_separator(letter: char) -> bool {
    !letter.is_ascii_alphanumeric()
}
