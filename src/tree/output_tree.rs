//! The copy that `-o` makes: every file, link and directory, whether or not it was rewritten.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::file::{Name, TreeFile};
use super::provisional::Provisional;
use super::walk::Tree;
use crate::io::{AtPath, Output, Stamp, quoted, replace_with_links};
use crate::sys::directory::Directory;
use crate::sys::files::{self, identity};
use crate::sys::permissions::{Permissions, give_link_owner};

pub struct OutputTree<'a> {
    tree: &'a Tree,
    /// Where each of the command's paths goes.
    roots: Vec<PathBuf>,
    /// What is new goes again if the copy is never finished.
    provisional: Provisional,
}

impl<'a> OutputTree<'a> {
    /// One path becomes `output`, unless it is a file and `output` is a directory. Several go into `output`.
    pub fn plan(tree: &'a Tree, output: &Path) -> Result<Self> {
        ensure!(output != Path::new("-"), "-o takes a file or directory; the report goes to standard output");
        let is_directory = output.is_dir() || output.to_string_lossy().ends_with(std::path::is_separator);
        let roots = match &tree.roots[..] {
            [only] if only.is_dir() || !is_directory => vec![output.to_owned()],
            roots => roots.iter().map(|root| Ok(output.join(last_part(root)?))).collect::<Result<_>>()?,
        };
        let mut taken = HashSet::new();
        let inputs: HashSet<_> = tree
            .files
            .iter()
            .chain(tree.wheels.iter().map(|wheel| &wheel.file))
            .map(|file| &file.metadata)
            .chain(tree.others.iter().map(|(_, other)| other))
            .map(identity)
            .collect();
        for root in &roots {
            ensure!(taken.insert(root), "two inputs would both be written to {}", quoted(root));
            let is_input = |path: &Path| files::metadata(path).is_ok_and(|found| inputs.contains(&identity(&found)));
            if std::path::absolute(root)
                .at(root)?
                .ancestors()
                .find_map(|path| files::canonicalize(path).ok())
                .is_some_and(|path| is_input(&path))
            {
                bail!("{} is an input or lies inside one; leave out -o to rewrite in place", quoted(root));
            }
        }
        Ok(Self { tree, roots, provisional: Provisional::default() })
    }

    pub fn place(&self, name: &Name) -> PathBuf {
        if name.is_root { self.roots[name.root].clone() } else { self.roots[name.root].join(self.tree.relative(name)) }
    }

    pub fn make_directories(&self) -> Result<()> {
        for parent in self.roots.iter().filter_map(|root| root.parent()) {
            self.provisional.make_directories(parent).at(parent)?;
        }
        for (name, _) in self.tree.others.iter().filter(|(_, metadata)| metadata.is_dir()) {
            let place = self.place_without_link(name)?;
            self.provisional.make_directory(&place, files::create_private_directory).at(&place)?;
            // An earlier copy may have left it read-only.
            self.provisional.open_to_owner(
                &Directory::CURRENT,
                &place,
                files::mode(&files::metadata(&place).at(&place)?),
            );
        }
        Ok(())
    }

    /// Returns where to write the file of `name`.
    pub fn clear_place(&self, name: &Name) -> Result<PathBuf> {
        let place = self.place_without_link(name)?;
        // A copy of one file appears in one step, and leaves nothing to undo.
        if self.tree.files_on_disk().len() + self.tree.wheels.len() + self.tree.others.len() > 1 {
            self.provisional.expect_file(&place).at(&place)?;
        }
        Ok(place)
    }

    /// A link that an earlier copy left in the place is not written through.
    fn place_without_link(&self, name: &Name) -> Result<PathBuf> {
        let place = self.place(name);
        if !name.is_root && place.is_symlink() {
            fs::remove_file(&place).at(&place)?;
        }
        Ok(place)
    }

    /// Completes a file whose first name is at `place`: copies it unless it was rewritten, then links its other names.
    pub fn finish_file(&self, file: &TreeFile, place: &Path, is_written: bool) -> Result<()> {
        if !is_written {
            let output = Output::create_private(place)?;
            let mut original = File::open(file.path()).at(file.path())?;
            io::copy(&mut original, &mut output.file())
                .and_then(|_| Permissions::of(file.path(), &file.metadata).give_to(output.file()))
                .and_then(|_| output.file().set_modified(file.metadata.modified()?))
                .at(place)?;
            files::metadata_of(&original).and_then(|now| Stamp::of(&file.metadata).ensure_same(&now)).at(file.path())?;
            output.commit()?;
        }
        let links = file.names[1..].iter().map(|name| self.clear_place(name)).collect::<Result<Vec<_>>>()?;
        replace_with_links(&links, |link| fs::hard_link(place, link))
    }

    /// Symbolic links come after the files, so that none is written through. Directories get their modes last of all.
    pub fn finish(&self, is_left_out: impl Fn(&Path) -> bool) -> Result<()> {
        self.provisional.keep();
        for (name, metadata) in self.tree.others.iter().rev().filter(|(name, _)| !is_left_out(&name.path)) {
            let place = self.place(name);
            if metadata.is_symlink() {
                let target = fs::read_link(&name.path).at(&name.path)?;
                replace_with_links(&[&place], |link| files::symlink(&target, link))?;
                give_link_owner(&place, metadata);
            } else if metadata.is_dir() {
                files::open_directory(&place)
                    .and_then(|directory| Permissions::of(&name.path, metadata).give_to(&directory))
                    .at(&place)?;
            } else {
                bail!("{}: a device, pipe or socket cannot be copied", quoted(&name.path));
            }
        }
        Ok(())
    }
}

/// Even a path such as `.` has one.
fn last_part(path: &Path) -> Result<PathBuf> {
    match path.file_name() {
        Some(name) => Ok(name.into()),
        None => Ok(files::canonicalize(path).at(path)?.file_name().unwrap_or_default().into()),
    }
}
