//! A place to write whose writer may go back and change its mind.

use std::io::{Cursor, Seek, Write};

use anyhow::Result;

use super::{AtPath, Output};

pub trait Sink: Write + Seek + Send {
    /// Drops whatever was written past `size`.
    fn truncate(&mut self, size: u64) -> Result<()>;
}

impl Sink for Output {
    fn truncate(&mut self, size: u64) -> Result<()> {
        self.file().set_len(size).at(self.path())
    }
}

impl Sink for Cursor<Vec<u8>> {
    fn truncate(&mut self, size: u64) -> Result<()> {
        self.get_mut().truncate(size as usize);
        Ok(())
    }
}
