//! What other programs can call.

mod entry_id;
mod error;
mod file;
mod read;
mod write;

pub use entry_id::EntryId;
pub use error::Error;
pub use file::File;
pub use read::{Bundle, Content, Entry, Reference, bundles, why_not_examined};
pub use write::BundleWriter;
