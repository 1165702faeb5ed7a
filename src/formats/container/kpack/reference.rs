//! What a split library has in place of a bundle.

use std::sync::Arc;

/// Its first occurrence in a search path stands for any target ID.
pub const TARGET_PLACEHOLDER: &[u8] = b"@GFXARCH@";

/// One bundle of a split library.
pub struct KpackReference<'a> {
    pub marker: Arc<Marker<'a>>,
    pub(super) number: u32,
}

pub struct Marker<'a> {
    /// The library's name in the archives' keys.
    pub(super) kernel_name: &'a [u8],
    /// Tried in order. Relative paths start at the library's real directory.
    pub search_paths: Vec<&'a [u8]>,
}

impl KpackReference<'_> {
    /// The bundle's key in the archives.
    pub fn key(&self) -> Vec<u8> {
        [self.marker.kernel_name, format!("#{}", self.number).as_bytes()].concat()
    }
}
