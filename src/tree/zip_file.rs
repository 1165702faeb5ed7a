//! An open wheel, from which its members are read.

use std::path::Path;

use anyhow::Result;

use crate::formats::zip::CentralDirectory;
use crate::io::{AtPath, Input};

pub struct ZipFile {
    pub input: Input,
    pub directory: CentralDirectory,
}

impl ZipFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let input = Input::open(path)?;
        // What looks like damage may be a file that is still being written.
        let directory = CentralDirectory::parse(&input).or_else(|error| input.ensure_unchanged().and(Err(error)))?;
        crate::base::release(&input);
        Ok(Self { input, directory })
    }

    /// The index of the file that has this path below the wheel.
    pub(super) fn index_of(&self, inside: &Path) -> Option<usize> {
        self.directory.members.iter().position(|member| !member.is_directory() && Path::new(&member.name) == inside)
    }

    pub(super) fn start(&self, index: usize, size: usize) -> Result<Vec<u8>> {
        self.directory.members[index].start(&self.input, size)
    }

    pub(super) fn read(&self, index: usize, path: &Path) -> Result<Vec<u8>> {
        let content = self.directory.members[index].read(&self.input);
        self.input.ensure_unchanged().and_then(|()| content.at(path))
    }
}
