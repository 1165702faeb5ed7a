//! Tensile library directories: which of their files the kept GPUs can do without.
//!
//! A name only makes a file a candidate. People serve one GPU with another's files, by copies and by links, so a
//! candidate stays if anything that stays leads to it.

mod manifest;
mod names;
mod reach;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use self::names::{MANIFEST, file_name, gpu_named, gpu_of_file, is_catalogue, is_code, is_data, library_of};
use self::reach::LibraryFile;
use super::keep::{PruningSummary, is_spare, refusal, serves_any};
use super::rewrite::OtherChanges;
use crate::formats::gpu::Gpu;
use crate::io::quoted;
use crate::tree::{Tree, TreeFile, TreeName};

/// Decides which files go and which manifests change. `contents` has one item for each of the tree's files, and `loose`
/// has further candidates, which need not be in a library.
pub fn plan(
    tree: &Tree,
    contents: &[Option<PruningSummary>],
    keep: &[Gpu],
    loose: &HashSet<&Path>,
) -> Result<OtherChanges> {
    let members = members(tree, contents, keep, loose);
    let needed = reach::needed(&members, keep)?;
    let (mut staying, mut going): (Vec<_>, Vec<_>) = members.iter().partition(|member| needed.stays(member));
    let in_use: HashSet<_> = staying.iter().map(|member| member.path.parent()).collect();
    staying.extend(going.extract_if(.., |member| member.name() == MANIFEST && in_use.contains(&member.path.parent())));
    let for_other_gpus = Vec::from_iter(going.iter().copied().filter(|member| member.gpu.is_some()));
    ensure_none_is_emptied(&staying, &for_other_gpus, keep)?;

    let manifests = manifest::revise_all(&staying, &going, keep)?;
    let mut removals = HashSet::from_iter(going.iter().map(|member| member.path.to_owned()));
    add_emptied_directories(tree, &mut removals, |directory| needed.is_linked_to(directory));
    Ok(OtherChanges { removals, new_texts: manifests })
}

/// The GPUs that catalogues are named for.
pub fn gpus_named(tree: &Tree) -> Vec<Gpu> {
    let names = all_names(tree).map(|name| file_name(&name.path));
    names.filter(|name| is_catalogue(name)).filter_map(gpu_of_file).collect()
}

/// Lists every file and link below the directories that the user gave.
fn members<'a>(
    tree: &'a Tree,
    contents: &[Option<PruningSummary>],
    keep: &[Gpu],
    loose: &HashSet<&Path>,
) -> Vec<LibraryFile<'a>> {
    // Each name comes with whether its content allows it to go. A link is judged by its name alone.
    let files = tree.files.iter().zip(contents).flat_map(|(file, contents)| {
        let is_spare_code = contents.as_ref().is_some_and(|code| code.is_spare);
        file.names.iter().map(move |name| (name, Some(file), is_spare_code || !is_code(file_name(&name.path))))
    });
    let links = tree.links().map(|name| (name, None, true));
    let all: Vec<_> = files.chain(links).filter(|(name, ..)| !name.is_root || loose.contains(&*name.path)).collect();
    let catalogues = all.iter().filter(|(name, ..)| is_catalogue(file_name(&name.path)));
    let libraries: HashSet<_> = catalogues.map(|(name, ..)| library_of(&name.path)).collect();

    let member = |&(name, file, may_go): &(&'a TreeName, Option<&'a TreeFile>, bool)| {
        let gpu =
            libraries.contains(library_of(&name.path)).then(|| gpu_of(name, file.is_none(), tree, keep)).flatten();
        let is_candidate = gpu.as_ref().map_or(loose.contains(&*name.path), |gpu| may_go && is_spare(gpu, keep));
        LibraryFile { path: &name.path, file, gpu, is_candidate }
    };
    all.iter().map(member).collect()
}

/// The GPU that something in a library is there for, by its own name and its directory's.
fn gpu_of(name: &TreeName, is_link: bool, tree: &Tree, keep: &[Gpu]) -> Option<Gpu> {
    let own_name = file_name(&name.path);
    let directory = name.path.parent().filter(|directory| *directory != tree.roots[name.root]);
    let of_directory = directory.and_then(|directory| gpu_named(file_name(directory)));
    if is_code(own_name) || is_catalogue(own_name) {
        of_directory.clone().filter(|gpu| serves_any(gpu, keep)).or_else(|| gpu_of_file(own_name)).or(of_directory)
    } else if is_data(own_name) || own_name == MANIFEST {
        of_directory
    } else {
        gpu_named(own_name).filter(|_| is_link)
    }
}

/// Refuses to leave a library with nothing for a kept GPU, or with catalogues but no code.
fn ensure_none_is_emptied(staying: &[&LibraryFile], going: &[&LibraryFile], keep: &[Gpu]) -> Result<()> {
    let libraries = |members: &[&'_ LibraryFile], test: &dyn Fn(&LibraryFile) -> bool| -> HashSet<PathBuf> {
        members.iter().filter(|member| test(member)).map(|member| library_of(member.path).to_owned()).collect()
    };
    let serving = libraries(staying, &|member| member.gpu.as_ref().is_some_and(|gpu| serves_any(gpu, keep)));
    let [keeping_code, losing_code] =
        [staying, going].map(|members| libraries(members, &|member| is_code(member.name())));
    let mut dropped: BTreeMap<&Path, BTreeSet<String>> = BTreeMap::new();
    for member in going {
        dropped.entry(library_of(member.path)).or_default().extend(member.gpu.iter().map(|gpu| gpu.processor.clone()));
    }
    for (library, gpus) in dropped {
        if !serving.contains(library) || (losing_code.contains(library) && !keeping_code.contains(library)) {
            bail!(refusal(&quoted(library), &gpus));
        }
    }
    Ok(())
}

fn all_names(tree: &Tree) -> impl Iterator<Item = &TreeName> {
    let files = tree.files.iter().chain(tree.wheels.iter().map(|wheel| &wheel.file));
    files.flat_map(|file| &file.names).chain(tree.others.iter().map(|(name, _)| name))
}

/// A directory that was empty before stays, and so does one that the user named.
fn add_emptied_directories(tree: &Tree, removals: &mut HashSet<PathBuf>, is_linked_to: impl Fn(&Path) -> bool) {
    let mut children: HashMap<&Path, Vec<&Path>> = HashMap::new();
    for name in all_names(tree) {
        children.entry(name.path.parent().unwrap_or(&name.path)).or_default().push(&name.path);
    }
    // A directory may be emptied by the removal of those inside it, so they come first.
    for name in tree.directories().rev().filter(|name| !name.is_root) {
        let is_emptied = children.get(&*name.path).is_some_and(|all| all.iter().all(|path| removals.contains(*path)));
        if is_emptied && !is_linked_to(&name.path) {
            removals.insert(name.path.clone());
        }
    }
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
