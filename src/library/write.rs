//! Writing a bundle.

use std::io::Write;

use super::entry_id::EntryId;
use super::error::Error;
use crate::base::Source;
use crate::formats::bundle::binary::{self, HOST_ID, PAGE};
use crate::formats::compressed::{self, Options};
use crate::formats::entry_id::{self, find_conflict};

/// Makes a binary bundle as clang and Tensile do: the host's entry first, and each code object on a page of its own.
///
/// ```
/// use fatlink::{BundleWriter, EntryId};
///
/// let gpu = EntryId::hip("gfx942")?;
/// let mut file = Vec::new();
/// BundleWriter::new().add(gpu.clone(), b"code").compress(3).write_to(&mut file)?;
///
/// let bundles = fatlink::bundles(&file)?;
/// assert_eq!(bundles[0].content()?.code_for(&gpu), Some(&b"code"[..]));
/// # Ok::<(), fatlink::Error>(())
/// ```
#[derive(Default)]
pub struct BundleWriter<'code> {
    entries: Vec<(entry_id::EntryId, &'code [u8])>,
    level: Option<i32>,
}

impl<'code> BundleWriter<'code> {
    /// A plain bundle with no entries yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an entry. Unless one is the host's, the bundle starts with an empty one for it.
    pub fn add(&mut self, id: EntryId, code: &'code [u8]) -> &mut Self {
        self.entries.push((id.0, code));
        self
    }

    /// Compresses the bundle at this zstd level: 3 is LLVM's default, and 19 is `--smallest`. It then needs ROCm 6.2,
    /// or ROCm 7 if it has generic code or is over 4 GiB.
    pub fn compress(&mut self, level: i32) -> &mut Self {
        self.level = Some(level);
        self
    }

    /// # Errors
    ///
    /// [`Error::Conflict`], before anything is written, if an ID is there twice, or as both `gfx90a` and
    /// `gfx90a:xnack+`. Otherwise [`Error::Write`] or [`Error::OutOfMemory`].
    pub fn write_to(&self, mut writer: impl Write) -> Result<(), Error> {
        let ids = Vec::from_iter(self.entries.iter().map(|(id, _)| id.clone()));
        let texts = Vec::from_iter(ids.iter().map(ToString::to_string));
        let mut sorted = texts.clone();
        sorted.sort();
        let repeated = sorted.array_windows().find(|[first, second]| first == second).cloned().map(Into::into);
        if let Some((first, second)) = repeated.or(find_conflict(&ids).map(|(a, b)| (a.to_string(), b.to_string()))) {
            return Err(Error::Conflict(first, second));
        }

        let host = (!ids.iter().any(entry_id::EntryId::is_host)).then_some((HOST_ID, &[][..]));
        let entries = texts.iter().zip(&self.entries).map(|(id, &(_, code))| (id.as_str(), code));
        let plain = binary::layout(host.into_iter().chain(entries), PAGE);
        let written = match self.level {
            Some(level) => compressed::compress_to_vec(&plain, Options { level, ..Options::default() })
                .and_then(|bundle| bundle.write_to(&mut writer)),
            None => plain.write_buffered(&mut writer),
        };
        written.map_err(Error::of_writing)
    }
}
