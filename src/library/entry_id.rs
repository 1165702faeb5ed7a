//! Entry IDs, parsed.

use std::fmt;
use std::str::FromStr;

use super::error::Error;
use crate::formats::entry_id;

/// The name of an entry: its kind, its triple and its GPU, as in `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+`.
///
/// Every spelling that a release of clang has written is accepted, and it prints as the one that runtimes look for.
/// A GPU need not be one that fatlink knows.
///
/// ```
/// let id: fatlink::EntryId = "hipv4-amdgcn-amd-amdhsa-gfx90a:xnack+".parse()?;
/// assert_eq!((id.kind(), id.processor()), ("hipv4", Some("gfx90a")));
/// assert_eq!(id.to_string(), "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+");
/// # Ok::<(), fatlink::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryId(pub(super) entry_id::EntryId);

impl EntryId {
    /// The ID of a HIP code object for a GPU such as `gfx942` or `gfx90a:xnack-`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidId`] for a name that is empty or could not be stored.
    pub fn hip(gpu: &str) -> Result<Self, Error> {
        let text = format!("{}{gpu}", entry_id::DEVICE_PREFIX);
        text.parse().ok().filter(|id: &Self| id.processor().is_some()).ok_or(Error::InvalidId(text))
    }

    /// Such as `host`, `hip`, `hipv4`, `openmp` or `sycl`.
    pub fn kind(&self) -> &str {
        &self.0.kind
    }

    /// Whether this is the host's entry, which holds no device code.
    pub fn is_host(&self) -> bool {
        self.0.is_host()
    }

    /// Returns the triple with all four of its fields, such as `amdgcn-amd-amdhsa-`.
    pub fn triple(&self) -> String {
        self.0.triple()
    }

    /// Returns the processor, such as `gfx90a`. The host and SPIR-V have none.
    pub fn processor(&self) -> Option<&str> {
        Some(self.0.processor.as_str()).filter(|name| !name.is_empty())
    }

    /// The settings that the code needs, such as `xnack+`.
    pub fn features(&self) -> impl Iterator<Item = &str> {
        self.0.features.iter().map(String::as_str)
    }

    /// Whether the bundler would hand out this entry for `request`. `gfx90a` serves `gfx90a:xnack+`, but not the reverse.
    pub fn serves(&self, request: &Self) -> bool {
        self.0.serves(&request.0, false)
    }
}

impl FromStr for EntryId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let id = entry_id::EntryId::parse(text);
        let is_whole = !id.kind.is_empty() && !id.architecture().is_empty();
        let can_be_stored = entry_id::EntryId::can_be_stored(&id.to_string());
        if is_whole && can_be_stored { Ok(Self(id)) } else { Err(Error::InvalidId(text.to_owned())) }
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
