//! The files that a command's paths lead to.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use walkdir::WalkDir;

use super::exclusions::{ExcludePattern, is_excluded};
use super::file::{FileLocation, TreeFile, TreeName};
use super::hard_links::SeenFiles;
use super::schedule::{Progress, map_files};
use super::wheel::{Wheel, split_at_wheel};
use crate::io::AtPath;
use crate::sys::files::{self, Metadata};

#[derive(Default)]
pub struct Tree {
    /// The command's paths. One that leads into a wheel ends at the wheel.
    pub roots: Vec<PathBuf>,
    /// The files on the disk come first, in the order of their first names. The members of the wheels follow.
    pub files: Vec<TreeFile>,
    pub wheels: Vec<Wheel>,
    /// The directories, and the symbolic links and special files in them, which are not followed or opened.
    pub others: Vec<(TreeName, Metadata)>,
    /// Whether something below one of the roots could not be read.
    pub has_gaps: bool,
    exclusions: Vec<ExcludePattern>,
}

impl Tree {
    /// Walks each of `paths`, and tells `note` what cannot be read. It fails only if none of them can.
    /// The files that `exclusions` match are listed too, and marked.
    pub fn collect_excluding(
        paths: &[PathBuf],
        exclusions: &[ExcludePattern],
        mut note: impl FnMut(anyhow::Error),
    ) -> Result<Self> {
        let mut tree = Self { exclusions: exclusions.to_vec(), ..Self::default() };
        let (mut seen, links) = (SeenFiles::default(), Arc::default());
        let walked = Arc::<OnceLock<_>>::default();
        // For each of the paths, this has the member of a wheel that it names, if it names one.
        let mut named_members = Vec::new();
        for (root, path) in paths.iter().enumerate() {
            let (path, inside) = split_at_wheel(path).map_or((&**path, None), |(wheel, inside)| (wheel, Some(inside)));
            tree.roots.push(path.to_owned());
            named_members.push(inside);
            let mut is_in_excluded_directory = false;
            for (position, found) in walk_without(path, &[]).enumerate() {
                let (path, metadata) = match found {
                    Ok(found) => found,
                    Err(error) if root + 1 == paths.len() && tree.files.is_empty() && tree.others.is_empty() => {
                        return Err(error);
                    }
                    Err(error) => {
                        tree.has_gaps |= position > 0;
                        if !is_in_excluded_directory {
                            note(error);
                        }
                        continue;
                    }
                };
                let name = TreeName { path, root, is_root: position == 0 };
                let is_excluded = tree.is_excluded(&name);
                is_in_excluded_directory = is_excluded && metadata.is_dir();
                if metadata.is_dir() || !(metadata.is_file() || name.is_root) {
                    tree.others.push((name, metadata));
                } else if let Some(index) = seen.earlier(&metadata, tree.files.len()) {
                    tree.files[index].names.push(name);
                    tree.files[index].is_excluded |= is_excluded;
                } else {
                    tree.files.push(TreeFile {
                        names: vec![name],
                        metadata,
                        is_excluded,
                        links: Arc::clone(&links),
                        walked: Arc::clone(&walked),
                        storage: FileLocation::Disk,
                    });
                }
            }
        }
        walked.get_or_init(|| seen);
        tree.open_wheels(&named_members, note);
        Ok(tree)
    }

    /// Replaces each wheel among the files with its chosen members.
    fn open_wheels(&mut self, named_members: &[Option<&Path>], mut note: impl FnMut(anyhow::Error)) {
        self.files
            .retain_mut(|file| file.is_excluded || Wheel::open(file).map(|wheel| self.wheels.push(wheel)).is_none());
        for wheel in &mut self.wheels {
            wheel.is_wholly_chosen = wheel.file.names.iter().any(|name| named_members[name.root].is_none());
            for name in wheel.file.names.clone() {
                if let Some(inside) = named_members[name.root].filter(|inside| !wheel.name_member(inside)) {
                    let missing = Err::<(), _>(anyhow!("the wheel has no such file"));
                    missing.at(&name.path.join(inside)).unwrap_or_else(&mut note);
                }
            }
            for member in &mut wheel.members {
                member.is_excluded = is_excluded(&self.exclusions, wheel.file.path(), member.path());
            }
            let chosen = wheel.members.iter().enumerate().filter(|&(index, _)| wheel.is_chosen(index));
            self.files.extend(chosen.map(|(_, member)| member.clone()));
        }
    }

    pub fn files_on_disk(&self) -> &[TreeFile] {
        &self.files[..self.files.partition_point(|file| !file.is_in_wheel())]
    }

    pub fn is_excluded(&self, name: &TreeName) -> bool {
        is_excluded(&self.exclusions, &self.roots[name.root], &name.path)
    }

    /// Every name that the walk found, without the members of wheels.
    pub fn names_on_disk(&self) -> impl Iterator<Item = &TreeName> {
        let files = self.files_on_disk().iter().chain(self.wheels.iter().map(|wheel| &wheel.file));
        files.flat_map(|file| &file.names).chain(self.others.iter().map(|(name, _)| name))
    }

    /// Each directory comes before those inside it.
    pub fn directories(&self) -> impl DoubleEndedIterator<Item = &TreeName> {
        self.others.iter().filter(|(_, metadata)| metadata.is_dir()).map(|(name, _)| name)
    }

    pub fn links(&self) -> impl Iterator<Item = &TreeName> {
        self.others.iter().filter(|(_, metadata)| metadata.is_symlink()).map(|(name, _)| name)
    }

    pub fn total_bytes(&self) -> u64 {
        self.files.iter().map(TreeFile::size).sum()
    }

    /// The path of `name` below the directory that the user gave, or its last part if the user gave the file itself.
    pub fn relative<'a>(&self, name: &'a TreeName) -> &'a Path {
        match name.path.strip_prefix(&self.roots[name.root]) {
            Ok(inside) if !name.is_root => inside,
            _ => name.path.file_name().map_or(Path::new(""), Path::new),
        }
    }

    /// Runs `work` on every file in parallel. A file counts as wholly done when `work` returns.
    pub fn map<R: Send>(&self, progress: Progress, work: impl Fn(&TreeFile, Progress) -> R + Sync) -> Vec<R> {
        map_files(&self.files, progress, |_, file, progress| work(file, progress))
    }
}

/// Lists `root` and then all below it that is not excluded, depth first and sorted by name.
/// A root that is a symbolic link is followed, and links below it are not.
pub fn walk_without(root: &Path, exclusions: &[ExcludePattern]) -> impl Iterator<Item = Result<(PathBuf, Metadata)>> {
    let entries = WalkDir::new(root).sort_by_file_name().into_iter();
    entries.filter_entry(move |entry| entry.depth() == 0 || !is_excluded(exclusions, root, entry.path())).map(
        move |entry| {
            let entry = entry.or_else(|error| {
                let path = error.path().unwrap_or(root).to_owned();
                Err(error.into_io_error().unwrap_or_else(|| std::io::Error::other("a loop of directories"))).at(&path)
            })?;
            let metadata =
                if entry.depth() == 0 { files::metadata(root) } else { files::symlink_metadata(entry.path()) };
            metadata.at(entry.path()).map(|metadata| (entry.into_path(), metadata))
        },
    )
}
