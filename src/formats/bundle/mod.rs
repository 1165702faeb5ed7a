//! Offload bundles: several files in one, each under an entry ID, in one of three layouts.

pub mod binary;
mod stored;

pub use stored::{Bundle, is_bundle, walk};

/// Starts a binary bundle, the name of an object's bundle section, and a text bundle's markers.
pub const MAGIC: &str = "__CLANG_OFFLOAD_BUNDLE__";

/// An entry whose payload is in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub id: &'a str,
    pub payload: &'a [u8],
}

/// IDs are printed and go into file names, and no real one has anything but visible text.
fn stored_id(bytes: &[u8]) -> anyhow::Result<&str> {
    let id = str::from_utf8(bytes).ok().filter(|id| !id.is_empty() && !id.contains(char::is_control));
    id.ok_or_else(|| anyhow::anyhow!("invalid bundle id read from the bundle"))
}
