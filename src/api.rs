//! What other programs can call.

use anyhow::Result;

use crate::formats::compressed::Check;
use crate::formats::container::{self, DeviceCode};

/// The device code in a file, in file order. Only tables are read, so `file` may well be a mapping of gigabytes.
///
/// The file is recognised by its content: bundles, a bare code object, a host object, a static archive, a shared
/// library or an executable. Any other kind of file has no bundles.
///
/// # Errors
///
/// If the file is of one of those kinds, and is damaged.
pub fn bundles(file: &[u8]) -> Result<Vec<Bundle<'_>>> {
    Ok(container::find(file)?.code.into_iter().map(Bundle).collect())
}

/// An offload bundle, plain or compressed. A bare code object or a SYCL image counts as a bundle of one entry.
pub struct Bundle<'file>(DeviceCode<'file>);

/// One target's code in a [`Bundle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<'bundle> {
    /// Such as `hipv4-amdgcn-amd-amdhsa--gfx90a`. It comes from the file, so do not use it as a path.
    pub id: &'bundle str,
    /// In bytes, once decompressed. The host's entry is usually empty.
    pub size: u64,
}

impl Bundle<'_> {
    /// Whether the file holds this bundle in compressed form.
    pub fn is_compressed(&self) -> bool {
        self.0.is_compressed()
    }

    /// The entries, in the order of the bundle's table.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.0.entries.iter().map(|row| Entry { id: &row.id, size: row.size })
    }

    /// Decompresses the bundle once, checks it, and hands `take` each entry with its code.
    ///
    /// # Errors
    ///
    /// If the bundle is damaged, in which case `take` is never called; or the first error of `take`.
    pub fn extract(&self, mut take: impl FnMut(Entry, &[u8]) -> Result<()>) -> Result<()> {
        let content = self.0.content(Check::Damage)?;
        self.entries().zip(self.0.entries_in(&content)).try_for_each(|(entry, stored)| take(entry, stored.payload))
    }
}
