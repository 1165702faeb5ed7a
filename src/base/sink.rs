//! An output in which the writer may go back, overwrite and truncate.

use std::io::{Cursor, Seek, Write};

use anyhow::Result;

pub trait Sink: Write + Seek + Send {
    /// Drops whatever was written past `size`.
    fn truncate(&mut self, size: u64) -> Result<()>;
}

impl Sink for Cursor<Vec<u8>> {
    fn truncate(&mut self, size: u64) -> Result<()> {
        self.get_mut().truncate(size as usize);
        Ok(())
    }
}
