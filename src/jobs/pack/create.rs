//! `pack`.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use anyhow::{Result, ensure};

use super::bundles::RecompressionBuffers;
use super::copies::Copies;
use super::members;
use crate::archive::{Effort, Member, Time, Writer, Written};
use crate::base::memory;
use crate::formats::container;
use crate::io::{AtPath, Input, Output, Stamp, quoted};
use crate::sys::files;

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
    pub members: Vec<Member>,
    /// How each member was when it was listed.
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
        let (members, stamps) = members::list(root, existing(archive).ok().as_ref(), options.latest_time)?;
        Ok(Self { root, archive, options, members, stamps })
    }

    pub fn run(&self, progress: &dyn Fn(u64)) -> Result<Packed> {
        let mut output = Output::stream(self.archive)?;
        let mut writer = Writer::new(&mut output, &self.members, self.options.effort).at(self.root)?;
        let buffers = self.options.expand.then(|| RecompressionBuffers::new(&std::env::temp_dir())).transpose()?;
        let (mut bundles, mut copies) = (Bundles::default(), Copies::among(&self.members));
        for (number, member) in self.members.iter().enumerate().filter(|(_, member)| member.size() > 0) {
            let path = self.root.join(&member.path);
            let file = Input::open(&path)?;
            self.stamps[number].ensure_same(file.metadata()).at(&path)?;
            // The files of /proc and /sys state a size that they do not have.
            ensure!(file.len() as u64 == member.size(), "{}: it is not as long as it claims", quoted(&path));
            if let Some(original) = copies.original_of(number, &file) {
                writer.add_copy(original)?;
                progress(member.size());
            } else {
                add_file(&mut writer, &file, buffers.as_ref(), &mut bundles, progress).at(&path)?;
            }
            file.ensure_unchanged()?;
        }
        let written = writer.finish()?;
        output.commit()?;
        Ok(Packed { written, bundles })
    }
}

fn existing(archive: &Path) -> io::Result<Metadata> {
    if archive == Path::new("-") { files::standard_output()?.metadata() } else { fs::metadata(archive) }
}

fn add_file(
    writer: &mut Writer<&mut Output>,
    file: &[u8],
    buffers: Option<&RecompressionBuffers>,
    bundles: &mut Bundles,
    progress: &dyn Fn(u64),
) -> Result<()> {
    // A damaged file is packed like any other bytes.
    let pieces = memory::ok_unless_exhausted(container::find(file))?.map(|found| found.code).unwrap_or_default();
    let mut done = 0;
    for piece in pieces {
        let Some(container) = piece.compressed().filter(|_| piece.form.storage(&piece).is_bundle()) else { continue };
        if piece.range().start < done {
            continue;
        }
        writer.add(file, done..piece.range().start, progress)?;
        let is_whole_file = piece.range().len() == file.len();
        match buffers.map(|buffers| buffers.expand(&container, is_whole_file)).transpose()?.flatten() {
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
        progress(piece.range().len() as u64);
        done = piece.range().end;
    }
    writer.add(file, done..file.len(), progress)
}
