//! `compress --data`: a library's data files as zstd frames, and the hook through which the library reads them.
//!
//! `docs/compressed-data.md` specifies both. Users store these files, so version 1 must be read for ever.

pub mod frame;
pub mod hook;
mod imports;
mod loader;

pub use loader::{Loader, ReaderState};
