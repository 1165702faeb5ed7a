//! `pack`.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Result, ensure};

use super::bundles::Workshop;
use super::copies::Copies;
use super::tree;
use crate::formats::host;
use crate::formats::pack::{Effort, Entry, Time, Writer, Written};
use crate::io::{AtPath, Input, Output, Stamp, quoted};

pub struct Options {
    pub effort: Effort,
    /// Store the content of compressed bundles.
    pub expand: bool,
    /// Later times are recorded as this one.
    pub latest_time: Option<Time>,
}

/// A tree that has been listed but not yet read.
pub struct Packing<'a> {
    root: &'a Path,
    archive: &'a Path,
    options: Options,
    pub entries: Vec<Entry>,
    /// How each entry was when it was listed.
    stamps: Vec<Stamp>,
}

pub struct Packed {
    pub written: Written,
    pub bundles: Bundles,
}

/// Counts of what was compressed already.
#[derive(Default)]
pub struct Bundles {
    pub stored: usize,
    pub expanded: usize,
}

impl<'a> Packing<'a> {
    /// `archive` may be `-`.
    pub fn new(root: &'a Path, archive: &'a Path, options: Options) -> Result<Self> {
        let (entries, stamps) = tree::scan(root, existing(archive).ok().as_ref(), options.latest_time)?;
        Ok(Self { root, archive, options, entries, stamps })
    }

    pub fn run(&self, progress: &dyn Fn(u64)) -> Result<Packed> {
        let mut output = Output::stream(self.archive)?;
        let mut writer = Writer::new(&mut output, &self.entries, self.options.effort).at(self.root)?;
        let workshop = self.options.expand.then(|| Workshop::new(&std::env::temp_dir())).transpose()?;
        let (mut bundles, mut copies) = (Bundles::default(), Copies::among(&self.entries));
        for (number, entry) in self.entries.iter().enumerate().filter(|(_, entry)| entry.size() > 0) {
            let path = self.root.join(&entry.path);
            let file = Input::open(&path)?;
            self.stamps[number].ensure_same(file.metadata()).at(&path)?;
            // The files of /proc and /sys state a size that they do not have.
            ensure!(file.len() as u64 == entry.size(), "{}: it is not as long as it claims", quoted(&path));
            if let Some(original) = copies.original_of(number, &file) {
                writer.add_copy(original)?;
                progress(entry.size());
            } else {
                add_file(&mut writer, &file, workshop.as_ref(), &mut bundles, progress).at(&path)?;
            }
            file.ensure_unchanged()?;
        }
        let written = writer.finish()?;
        output.commit()?;
        Ok(Packed { written, bundles })
    }
}

fn existing(archive: &Path) -> io::Result<Metadata> {
    if archive == Path::new("-") {
        File::from(io::stdout().as_fd().try_clone_to_owned()?).metadata()
    } else {
        fs::metadata(archive)
    }
}

fn add_file(
    writer: &mut Writer<&mut Output>,
    file: &[u8],
    workshop: Option<&Workshop>,
    bundles: &mut Bundles,
    progress: &dyn Fn(u64),
) -> Result<()> {
    // A damaged file is packed like any other bytes.
    let pieces = host::find(file).map(|code| code.pieces).unwrap_or_default();
    let mut done = 0;
    for piece in pieces {
        let host::Kind::Bundle(Some(container)) = piece.kind else { continue };
        if piece.range.start < done {
            continue;
        }
        writer.add(file, done..piece.range.start, progress)?;
        let is_whole_file = piece.range.len() == file.len();
        match workshop.map(|workshop| workshop.expand(&container, is_whole_file)).transpose()?.flatten() {
            Some((expansion, content)) => {
                writer.begin_expansion(expansion);
                writer.add(&content, 0..content.len(), &|_| ())?;
                bundles.expanded += 1;
            }
            None => {
                writer.add_bundle(piece.stored)?;
                bundles.stored += 1;
            }
        }
        progress(piece.range.len() as u64);
        done = piece.range.end;
    }
    writer.add(file, done..file.len(), progress)
}
