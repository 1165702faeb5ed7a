//! Memory that is known, by its type, to be a read-only mapping of a file.
//!
//! Dropping the pages of such memory is harmless, while any other memory would come back as zeros. The fields here are
//! private, and the only two ways to make [`FilePages`] both map the file themselves.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use memmap2::{Mmap, MmapMut};

use crate::base::Releasable;
use crate::sys;

pub struct FilePages {
    memory: Arc<Mmap>,
    /// Every page that this range of `memory` touches is a shared, read-only mapping of a file.
    range: Range<usize>,
}

impl FilePages {
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: another process can change the file under us. Readers check every offset where they
        // use it, `Input::ensure_unchanged` discards the result, and `report_faults` handles truncation.
        let memory = Arc::new(unsafe { Mmap::map(file)? });
        Ok(Self { range: 0..memory.len(), memory })
    }
}

impl Releasable for FilePages {
    fn bytes(&self) -> &[u8] {
        &self.memory[self.range.clone()]
    }

    fn release(&self, range: Range<usize>) {
        let bytes = &self.bytes()[range];
        // SAFETY: the bytes lie within `self.range`, and `self.memory` keeps them mapped.
        unsafe { sys::memory::drop_mapped_pages(bytes.as_ptr(), bytes.len()) };
    }
}

/// Fills one stretch of addresses, in order, with copied bytes and with second mappings of files.
pub struct MemoryBuilder {
    memory: MmapMut,
    filled: usize,
    mapped: Vec<Range<usize>>,
}

impl MemoryBuilder {
    pub fn new(size: usize) -> io::Result<Self> {
        Ok(Self { memory: MmapMut::map_anon(size)?, filled: 0, mapped: Vec::new() })
    }

    pub fn copy(&mut self, bytes: &[u8]) {
        self.memory[self.filled..][..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
    }

    /// Adds the whole pages in `range` of `pages`, and returns their size. An error can leave a hole, so it ends the builder.
    pub fn map(mut self, pages: &FilePages, range: Range<usize>) -> io::Result<(Self, usize)> {
        let bytes = &pages.bytes()[range];
        // SAFETY: the bytes lie in a shared mapping of a file, and nothing writes below `filled`.
        let size = unsafe { sys::memory::map_again(bytes, &mut self.memory[self.filled..][..bytes.len()])? };
        self.mapped.push(self.filled..self.filled + size);
        self.filled += size;
        Ok((self, size))
    }

    /// Returns all of the memory, and what each call of [`Self::map`] added to it.
    pub fn finish(self) -> io::Result<(Arc<Mmap>, Vec<FilePages>)> {
        let memory = Arc::new(self.memory.make_read_only()?);
        let pages = self.mapped.into_iter().map(|range| FilePages { memory: memory.clone(), range }).collect();
        Ok((memory, pages))
    }
}
