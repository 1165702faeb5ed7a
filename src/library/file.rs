//! Opening a file.

use std::ops::Deref;
use std::path::Path;

use memmap2::Mmap;

use super::error::Error;
use super::read::{self, Bundle};

/// A regular file, mapped into memory so that only the parts that are looked at are read. It dereferences to its bytes.
///
/// As with any mapping, the process gets `SIGBUS` if the file is truncated while it is read. Where that can happen,
/// read the file yourself and call [`bundles`](crate::bundles).
#[derive(Debug)]
pub struct File(Mmap);

impl File {
    /// # Errors
    ///
    /// [`Error::Open`] if there is no such file, or it cannot be read or mapped.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        // SAFETY: readers check every offset where they use it, and the type's documentation warns of truncation.
        let mapping = std::fs::File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
        mapping.map(Self).map_err(|source| Error::Open { path: path.to_owned(), source })
    }

    /// As [`bundles`](crate::bundles).
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`] if the file is of a kind that holds device code, and is damaged.
    pub fn bundles(&self) -> Result<Vec<Bundle<'_>>, Error> {
        read::bundles(self)
    }
}

impl Deref for File {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
