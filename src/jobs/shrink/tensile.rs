//! The files of a Tensile library directory that belong to one GPU.
//!
//! Their names say which: `TensileLibrary_lazy_gfx90a.dat`, `TensileLibrary_Type_DD_..._gfx90a.co`,
//! `Kernels.so-000-gfx90a-xnack-.hsaco`. The runtime opens only those of the GPU that it finds.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::prune::{Contents, is_kept, refusal};
use crate::formats::gpu::Gpu;
use crate::io::{identity, quoted};
use crate::tree::{Name, Tree, TreeFile};

const CATALOGUE_ENDINGS: &[&str] = &[".dat", ".dat.zlib", ".yaml"];
const CODE_ENDINGS: &[&str] = &[".co", ".hsaco"];

pub type Removals = HashSet<PathBuf>;

/// `contents` has one item for each of the source files.
pub fn removals(sources: &Tree, contents: &[Option<Contents>], keep: &[Gpu]) -> Result<Removals> {
    // Each name, with whether it leads to code that is all for other GPUs. A link is judged by its name alone.
    let names = sources.files.iter().zip(contents).flat_map(|(source, contents)| {
        let is_spare = contents.as_ref().is_some_and(|file| file.keeps_nothing);
        source.names.iter().map(move |name| (name, is_spare))
    });
    let links = sources.others.iter().filter(|(_, metadata)| metadata.is_symlink()).map(|(name, _)| (name, true));
    let mut directories: BTreeMap<&Path, Vec<(&Name, bool)>> = BTreeMap::new();
    for (name, is_spare) in names.chain(links.clone()).filter(|(name, _)| !name.is_root) {
        directories.entry(library_of(&name.path)).or_default().push((name, is_spare));
    }

    let mut removals = Removals::new();
    for (directory, files) in directories {
        let is_tensile = files.iter().any(|(name, _)| is_catalogue(file_name(&name.path)));
        let mut dropped = BTreeSet::new();
        let mut keeps_any = false;
        for (name, is_spare) in files.into_iter().filter(|_| is_tensile) {
            let file_name = file_name(&name.path);
            let is_code = CODE_ENDINGS.iter().any(|ending| file_name.ends_with(ending));
            let Some(gpu) = gpu_in(file_name).filter(|_| is_code || is_catalogue(file_name)) else { continue };
            if is_kept(&gpu, keep) {
                keeps_any = true;
            } else if is_spare || !is_code {
                dropped.insert(gpu.processor);
                removals.insert(name.path.clone());
            }
        }
        if !keeps_any && !dropped.is_empty() {
            bail!(refusal(&quoted(directory), &dropped));
        }
    }

    // Distributions serve one GPU with another's files through symbolic links, sometimes in chains.
    let kept_links = links.filter(|(name, _)| !removals.contains(&name.path));
    let wanted: HashSet<_> =
        kept_links.filter_map(|(name, _)| fs::metadata(&name.path).ok()).map(|target| identity(&target)).collect();
    removals.retain(|path| !fs::metadata(path).is_ok_and(|target| wanted.contains(&identity(&target))));
    Ok(removals)
}

/// Those of the files' directories that hold a catalogue. Tensile's loader hands a code object there straight to HIP.
pub fn directories(sources: &Tree) -> HashSet<&Path> {
    let names = sources.files.iter().flat_map(|source| &source.names);
    let mut directories: HashSet<_> = names.filter_map(|name| name.path.parent()).collect();
    directories.retain(|directory| {
        let mut entries = fs::read_dir(Path::new(".").join(directory)).into_iter().flatten().flatten();
        entries.any(|entry| is_catalogue(&entry.file_name().to_string_lossy()))
    });
    directories
}

/// Whether every name of a file is in one of these directories, and is not a link to elsewhere.
pub fn lies_in(source: &TreeFile, directories: &HashSet<&Path>) -> bool {
    let is_inside = |name: &Name| name.path.parent().is_some_and(|parent| directories.contains(parent));
    source.names.iter().all(|name| is_inside(name) && !name.path.is_symlink())
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn is_catalogue(name: &str) -> bool {
    name.starts_with("Tensile")
        && name.contains("Library")
        && CATALOGUE_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// The directory of a file, or the one above if that is named for a GPU, as in `library/gfx942/`.
fn library_of(file: &Path) -> &Path {
    let directory = file.parent().unwrap_or(file);
    let is_for_one_gpu = file_name(directory).starts_with("gfx");
    directory.parent().filter(|above| is_for_one_gpu && !above.as_os_str().is_empty()).unwrap_or(directory)
}

/// The GPU that ends a file's name, with the `:` before each feature written as `-`.
fn gpu_in(name: &str) -> Option<Gpu> {
    let start = name.rfind("gfx").filter(|&start| name[..start].ends_with(['_', '-']))?;
    let target = name[start..].split(['.', '_']).next()?;
    let gpu: Gpu = target.replace("-xnack", ":xnack").replace("-sramecc", ":sramecc").parse().ok()?;
    (gpu.is_generic() || gpu.processor[3..].bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(gpu)
}
