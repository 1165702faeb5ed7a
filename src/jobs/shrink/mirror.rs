//! The copy that `-o` makes: every file, link and directory, whether or not it was rewritten.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::publish::{copy_attributes, link_over};
use super::sources::{Name, Source, Sources};
use super::tensile::Removals;
use crate::io::{AtPath, Output, ScratchDir, Stamp, identity, quoted};

pub struct Mirror<'a> {
    sources: &'a Sources,
    /// Where each of the command's paths goes.
    roots: Vec<PathBuf>,
}

impl<'a> Mirror<'a> {
    /// One path becomes `output`, unless it is a file and `output` is a directory. Several go into `output`.
    pub fn plan(sources: &'a Sources, output: &Path) -> Result<Self> {
        ensure!(output != Path::new("-"), "-o takes a file or directory; the report goes to standard output");
        let is_directory = output.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/");
        let roots = match &sources.roots[..] {
            [only] if only.is_dir() || !is_directory => vec![output.to_owned()],
            roots => roots.iter().map(|root| Ok(output.join(last_part(root)?))).collect::<Result<_>>()?,
        };
        let mut taken = HashSet::new();
        let inputs: HashSet<_> = sources
            .files
            .iter()
            .map(|file| &file.metadata)
            .chain(sources.others.iter().map(|(_, other)| other))
            .map(identity)
            .collect();
        for root in &roots {
            ensure!(taken.insert(root), "two inputs would both be written to {}", quoted(root));
            let is_input = |path: &Path| fs::metadata(path).is_ok_and(|found| inputs.contains(&identity(&found)));
            if std::path::absolute(root)
                .at(root)?
                .ancestors()
                .find_map(|path| fs::canonicalize(path).ok())
                .is_some_and(|path| is_input(&path))
            {
                bail!("{} is an input or lies inside one; leave out -o to rewrite in place", quoted(root));
            }
        }
        Ok(Self { sources, roots })
    }

    pub fn place(&self, name: &Name) -> PathBuf {
        if name.is_root {
            self.roots[name.root].clone()
        } else {
            self.roots[name.root].join(self.sources.relative(name))
        }
    }

    pub fn make_directories(&self) -> Result<()> {
        for parent in self.roots.iter().filter_map(|root| root.parent()) {
            fs::create_dir_all(parent).at(parent)?;
        }
        for (name, metadata) in self.sources.others.iter().filter(|(_, metadata)| metadata.is_dir()) {
            // Open to us until it is filled, and to others no more than the original.
            let place = self.place(name);
            DirBuilder::new().recursive(true).mode(metadata.mode() | 0o700).create(&place).at(&place)?;
        }
        Ok(())
    }

    /// Where to write the file of `name`. A link left there by an earlier copy is not written through.
    pub fn clear_place(&self, name: &Name) -> Result<PathBuf> {
        let place = self.place(name);
        if !name.is_root && place.is_symlink() {
            fs::remove_file(&place).at(&place)?;
        }
        Ok(place)
    }

    /// Completes a file whose first name is at `place`: copies it unless it was rewritten, then links its other names.
    pub fn finish_file(&self, source: &Source, place: &Path, is_written: bool) -> Result<()> {
        if !is_written {
            let output = Output::create(place)?;
            let mut original = File::open(source.path()).at(source.path())?;
            io::copy(&mut original, &mut output.file())
                .and_then(|_| copy_attributes(source.path(), &source.metadata, output.file()))
                .and_then(|()| output.file().set_modified(source.metadata.modified()?))
                .at(place)?;
            original.metadata().and_then(|now| Stamp::of(&source.metadata).ensure_same(&now)).at(source.path())?;
            output.commit()?;
        }
        source.names[1..].iter().try_for_each(|name| link_over(place, &self.place(name)))
    }

    /// Symbolic links come after the files, so that none is written through. Directories get their modes last of all.
    pub fn finish(&self, removals: &Removals) -> Result<()> {
        for (name, metadata) in self.sources.others.iter().rev().filter(|(name, _)| !removals.contains(&name.path)) {
            let place = self.place(name);
            if metadata.is_symlink() {
                let target = fs::read_link(&name.path).at(&name.path)?;
                let scratch = ScratchDir::new_in(place.parent().unwrap_or(&place))?;
                let link = scratch.path().join("link");
                std::os::unix::fs::symlink(target, &link).and_then(|()| fs::rename(&link, &place)).at(&place)?;
            } else if metadata.is_dir() {
                File::open(&place)
                    .and_then(|directory| copy_attributes(&name.path, metadata, &directory))
                    .at(&place)?;
            } else {
                bail!("{}: a device, pipe or socket cannot be copied", quoted(&name.path));
            }
        }
        Ok(())
    }
}

/// Also of a path such as `.`.
pub fn last_part(path: &Path) -> Result<PathBuf> {
    match path.file_name() {
        Some(name) => Ok(name.into()),
        None => Ok(fs::canonicalize(path).at(path)?.file_name().unwrap_or_default().into()),
    }
}
