//! Tensile library directories, which are recognised by their catalogues.

mod directories;
mod manifest;
pub mod names;

use std::collections::HashSet;
use std::fs;
use std::path::Path;

pub use self::directories::TensileDirectories;
pub use self::manifest::{ListedFile, revise_manifests};
use self::names::{file_name, gpu_of_file, is_catalogue};
use crate::formats::gpu::Gpu;
use crate::tree::{Tree, TreeFile, TreeName};

/// Returns the GPUs that catalogues are named for.
pub fn gpus_named(tree: &Tree) -> Vec<Gpu> {
    let files = tree.files.iter().filter(|file| !file.is_excluded).flat_map(|file| &file.names);
    let names = files.chain(tree.links()).map(|name| file_name(&name.path));
    names.filter(|name| is_catalogue(name)).filter_map(gpu_of_file).collect()
}

/// Finds the directories that hold a catalogue. Tensile's loader hands a code object there straight to HIP.
pub fn directories(tree: &Tree) -> HashSet<&Path> {
    let names = tree.files_on_disk().iter().flat_map(|file| &file.names);
    let mut directories: HashSet<_> = names.filter_map(|name| name.path.parent()).collect();
    directories.retain(|directory| {
        let mut entries = fs::read_dir(Path::new(".").join(directory)).into_iter().flatten().flatten();
        entries.any(|entry| is_catalogue(&entry.file_name().to_string_lossy()))
    });
    let in_wheels = tree.wheels.iter().flat_map(|wheel| &wheel.members).map(TreeFile::path);
    directories.extend(in_wheels.filter(|path| is_catalogue(file_name(path))).filter_map(Path::parent));
    directories
}

/// Whether every name of a file is in one of these directories, and is not a link to elsewhere.
pub fn lies_in(file: &TreeFile, directories: &HashSet<&Path>) -> bool {
    let is_inside = |name: &TreeName| name.path.parent().is_some_and(|parent| directories.contains(parent));
    file.names.iter().all(|name| is_inside(name) && !name.path.is_symlink())
}
