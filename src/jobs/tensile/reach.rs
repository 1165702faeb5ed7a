//! Following catalogues and symbolic links from the files that stay to the files that they need.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::names::{file_name, gpu_of_file, is_catalogue, is_code, is_shared_index, stem, without_settings};
use crate::formats::catalogue;
use crate::formats::gpu::Gpu;
use crate::io::{AtPath, Input};
use crate::sys::files;
use crate::tree::TreeFile;

/// A file or symbolic link of the tree, as far as pruning a library goes.
pub struct LibraryFile<'a> {
    pub path: &'a Path,
    /// It is `None` for a link.
    pub file: Option<&'a TreeFile>,
    /// The GPU that it is named for, if it is in a Tensile library.
    pub gpu: Option<Gpu>,
    /// Whether the file is to be deleted, unless a link or a catalogue that stays leads to it.
    pub is_candidate: bool,
}

impl LibraryFile<'_> {
    pub fn name(&self) -> &str {
        file_name(self.path)
    }

    /// The real directory that it is in, and the one that a link leads to. A wheel has no links.
    fn directories(&self) -> Result<[PathBuf; 2]> {
        let own = match self.file.filter(|file| file.is_in_wheel()) {
            Some(_) => self.path.parent().unwrap_or(self.path).to_owned(),
            None => real_directory(self.path).at(self.path)?,
        };
        let target = self.file.is_none().then(|| real_directory(&files::canonicalize(self.path).ok()?).ok()).flatten();
        Ok([own.clone(), target.unwrap_or(own)])
    }
}

#[derive(Default)]
pub struct NeededFiles<'a> {
    candidates: HashSet<&'a Path>,
    /// Where the links that stay lead, each as a [`entry_path`].
    link_targets: HashSet<PathBuf>,
}

impl NeededFiles<'_> {
    pub fn stays(&self, member: &LibraryFile) -> bool {
        !member.is_candidate || self.candidates.contains(member.path)
    }

    pub fn is_linked_to(&self, path: &Path) -> bool {
        entry_path(path).is_some_and(|entry_path| self.link_targets.contains(&entry_path))
    }
}

/// The candidates of one directory that nothing has led to yet, under their stems without settings.
type WaitingFiles<'m, 'a> = HashMap<&'m str, Vec<&'m LibraryFile<'a>>>;

struct CatalogueWalk<'m, 'a> {
    keep: &'m [Gpu],
    /// The key is a directory's real path.
    waiting: HashMap<PathBuf, WaitingFiles<'m, 'a>>,
    to_visit: Vec<&'m LibraryFile<'a>>,
    /// This has each other GPU whose files turned out to be needed, with the real directory that they are in.
    lenders: HashSet<(PathBuf, &'m str)>,
    needed: NeededFiles<'a>,
}

/// Finds the candidates that the other files lead to, directly or through further candidates.
pub fn needed<'a>(members: &[LibraryFile<'a>], keep: &[Gpu]) -> Result<NeededFiles<'a>> {
    let (candidates, to_visit): (Vec<&LibraryFile>, Vec<_>) = members.iter().partition(|member| member.is_candidate);
    let mut search = CatalogueWalk {
        keep,
        waiting: HashMap::new(),
        to_visit,
        lenders: HashSet::new(),
        needed: NeededFiles::default(),
    };
    for siblings in candidates.chunk_by(|one, next| one.path.parent() == next.path.parent()) {
        let [directory, _] = siblings[0].directories()?;
        let waiting = search.waiting.entry(directory).or_default();
        siblings.iter().for_each(|member| waiting.entry(key(member.name())).or_default().push(member));
    }
    while let Some(member) = search.to_visit.pop().filter(|_| !search.waiting.is_empty()) {
        if member.file.is_none() {
            search.follow_link(member);
        }
        if is_catalogue(member.name())
            && !is_shared_index(member.name())
            && (member.file.is_some() || member.path.is_file())
        {
            search.read_catalogue(member).context("nothing was changed, as a kept catalogue cannot be read")?;
        }
    }
    Ok(search.needed)
}

impl<'m, 'a> CatalogueWalk<'m, 'a> {
    fn follow_link(&mut self, link: &LibraryFile) {
        let next = |path: &PathBuf| entry_path(&path.parent()?.join(fs::read_link(path).ok()?));
        for target in std::iter::successors(entry_path(link.path), next).skip(1).take(files::MAX_LINKS) {
            let name = file_name(&target);
            self.claim(target.parent().unwrap_or(&target), Some(key(name)), &|member| member.name() == name);
            // A link that stands for a GPU's directory needs all that is in it.
            if link.gpu.is_some() {
                self.claim(&target, None, &|_| true);
            }
            self.needed.link_targets.insert(target);
        }
    }

    fn read_catalogue(&mut self, member: &LibraryFile) -> Result<()> {
        // For a catalogue that is a link, the loader looks beside the link. The user may expect it to look beside the
        // link's target, so files there stay too.
        let directories = member.directories()?;
        let waiting: Vec<_> = directories.iter().filter_map(|directory| self.waiting.get(directory)).collect();
        if waiting.is_empty() {
            return Ok(());
        }
        let mut named = HashSet::new();
        catalogue::visit_names(&member.file.map_or_else(|| Input::open(member.path), TreeFile::open)?, |text| {
            let name = text.rsplit('/').next().unwrap_or(text);
            if waiting.iter().any(|candidates| candidates.contains_key(key(name))) {
                named.insert(stem(name).to_owned());
            }
        })
        .at(member.path)?;
        let keep = self.keep;
        // Where the user chose a GPU's settings, the loader does not come to the files for other settings.
        let is_ruled_out = |gpu: &Gpu| keep.iter().any(|kept| kept.processor == gpu.processor);
        for (directory, name) in
            directories.iter().flat_map(|directory| named.iter().map(move |name| (directory, name)))
        {
            self.claim(directory, Some(key(name)), &|member| {
                stem(member.name()) == name || !member.gpu.as_ref().is_some_and(is_ruled_out)
            });
        }
        Ok(())
    }

    /// Keeps those candidates of a directory, under one key or all, that pass the test.
    fn claim(&mut self, directory: &Path, key: Option<&str>, test: &dyn Fn(&LibraryFile) -> bool) {
        let Some(waiting) = self.waiting.get_mut(directory) else { return };
        let lists: Vec<_> = match key {
            Some(key) => waiting.get_mut(key).into_iter().collect(),
            None => waiting.values_mut().collect(),
        };
        let claimed: Vec<_> = lists.into_iter().flat_map(|list| list.extract_if(.., |member| test(member))).collect();
        self.needed.candidates.extend(claimed.iter().map(|member| member.path));
        self.to_visit.extend(&claimed);
        for lender in claimed.into_iter().filter_map(|member| member.gpu.as_ref()) {
            if self.lenders.insert((directory.to_owned(), &lender.processor)) {
                let is_lenders =
                    |member: &LibraryFile| member.gpu.as_ref().is_some_and(|gpu| gpu.processor == lender.processor);
                self.claim(directory, None, &|member| is_lenders(member) && is_loaded_unnamed(member.name()));
            }
        }
    }
}

/// Whether the loader works out this file's name from the GPU's name, so that no catalogue mentions it.
fn is_loaded_unnamed(name: &str) -> bool {
    is_code(name) && (!name.starts_with("Tensile") || (name.contains("fallback") && gpu_of_file(name).is_some()))
}

fn key(name: &str) -> &str {
    without_settings(stem(name))
}

fn real_directory(path: &Path) -> std::io::Result<PathBuf> {
    files::canonicalize(Path::new(".").join(path.parent().unwrap_or(path)))
}

/// Makes a path canonical, but leaves its last part as it is even if that is a link.
fn entry_path(path: &Path) -> Option<PathBuf> {
    match path.file_name() {
        Some(name) => Some(real_directory(path).ok()?.join(name)),
        None => files::canonicalize(path).ok(),
    }
}
