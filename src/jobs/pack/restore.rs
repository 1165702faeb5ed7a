//! `unpack`, and the listing of an archive.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;

use super::destination::{Destination, Published};
use super::files::Files;
use crate::formats::pack::{Entry, Reader};
use crate::io::AtPath;

/// An archive that has been read as far as its list of files.
pub struct Unpacking<'a> {
    archive: &'a Path,
    reader: Reader<Box<dyn Read>>,
}

impl<'a> Unpacking<'a> {
    /// `archive` may be `-`. The entries start with the root.
    pub fn open(archive: &'a Path) -> Result<(Self, Vec<Entry>)> {
        let source: Box<dyn Read> = if archive == Path::new("-") {
            Box::new(io::stdin().lock())
        } else {
            Box::new(File::open(archive).at(archive)?)
        };
        let (reader, entries) = Reader::new(source).at(archive)?;
        Ok((Self { archive, reader }, entries))
    }

    pub fn run<'e>(
        self,
        entries: &'e [Entry],
        root: &Path,
        replace: bool,
        progress: &dyn Fn(u64),
    ) -> Result<Published<'e>> {
        let destination = Destination::prepare(root, entries, replace)?;
        let mut files = Files::new(&destination, entries, progress)?;
        self.reader.restore(&mut files).and_then(|()| files.finish()).at(self.archive)?;
        destination.publish(entries)
    }
}

/// An archive's entries, once all its checksums have been found right.
pub fn list(archive: &Path) -> Result<Vec<Entry>> {
    let (unpacking, entries) = Unpacking::open(archive)?;
    unpacking.reader.skip_content().at(archive)?;
    Ok(entries)
}
