//! `unpack`, and the listing of an archive.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;

use super::destination::{Destination, Unpacked};
use super::files::Files;
use crate::archive::{Member, Reader};
use crate::io::AtPath;

/// An archive that has been read as far as its list of files.
pub struct Unpacking<'a> {
    archive: &'a Path,
    reader: Reader<Box<dyn Read>>,
}

impl<'a> Unpacking<'a> {
    /// `archive` may be `-`. The members start with the root.
    pub fn open(archive: &'a Path) -> Result<(Self, Vec<Member>)> {
        let source: Box<dyn Read> = if archive == Path::new("-") {
            Box::new(io::stdin().lock())
        } else {
            Box::new(File::open(archive).at(archive)?)
        };
        let (reader, members) = Reader::new(source).at(archive)?;
        Ok((Self { archive, reader }, members))
    }

    pub fn run<'e>(
        self,
        members: &'e [Member],
        root: &Path,
        replace: bool,
        progress: &dyn Fn(u64),
    ) -> Result<Unpacked<'e>> {
        let destination = Destination::prepare(root, members, replace)?;
        let mut files = Files::new(&destination, members, progress)?;
        self.reader.restore(&mut files).and_then(|()| files.finish()).at(self.archive)?;
        Unpacked::publish(destination, root, members)
    }
}

/// An archive's members, once all its checksums have been found right.
pub fn list(archive: &Path) -> Result<Vec<Member>> {
    let (unpacking, members) = Unpacking::open(archive)?;
    unpacking.reader.skip_content().at(archive)?;
    Ok(members)
}
