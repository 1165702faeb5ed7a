//! What the three layouts have in common.

use anyhow::{Context, Result};

use crate::formats::entry_id::EntryId;

/// This starts a binary bundle, the name of an object's bundle section, and a text bundle's markers.
pub const MAGIC: &str = "__CLANG_OFFLOAD_BUNDLE__";

/// An entry's place in the content of its bundle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryHeader {
    pub id: String,
    pub offset: u64,
    pub size: u64,
}

/// An entry whose payload is in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub id: &'a str,
    pub payload: &'a [u8],
}

impl EntryHeader {
    /// The header of an entry whose payload is a part of `content`.
    pub(super) fn of(entry: Entry, content: &[u8]) -> Self {
        let offset = if entry.payload.is_empty() { 0 } else { entry.payload.as_ptr().addr() - content.as_ptr().addr() };
        Self { id: entry.id.to_owned(), offset: offset as u64, size: entry.payload.len() as u64 }
    }

    pub fn payload_in<'c>(&self, content: &'c [u8]) -> &'c [u8] {
        &content[self.offset as usize..][..self.size as usize]
    }
}

pub(super) fn stored_id(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).ok().filter(|id| EntryId::can_be_stored(id)).context("invalid bundle id read from the bundle")
}
