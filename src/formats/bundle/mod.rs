//! Offload bundles: several files in one, each under an entry ID, in one of three layouts.

pub mod binary;
mod catalog;
mod llvm_order;
pub mod object;
#[cfg(test)]
mod properties;
mod stored;
pub mod text;

use anyhow::{Context, Result};

use super::entry_id::EntryId;

pub use catalog::{Catalog, Layout};
pub use llvm_order::llvm_order;
pub use stored::{Bundle, is_bundle, walk};

/// Starts a binary bundle, the name of an object's bundle section, and a text bundle's markers.
pub const MAGIC: &str = "__CLANG_OFFLOAD_BUNDLE__";

/// An entry whose payload is in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub id: &'a str,
    pub payload: &'a [u8],
}

fn stored_id(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).ok().filter(|id| EntryId::can_be_stored(id)).context("invalid bundle id read from the bundle")
}
