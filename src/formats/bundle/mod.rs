//! Offload bundles: several files in one, each under an entry ID, in one of three layouts.

pub mod binary;
mod entry;
mod file;
mod llvm_order;
mod model;
pub mod object;
#[cfg(test)]
mod properties;
pub mod text;

pub use entry::{Entry, EntryHeader, MAGIC};
pub use file::{BundleFile, Layout, walk};
pub use llvm_order::llvm_order;
pub use model::{Bundle, MAX_FRAME_SIZE, is_bundle};
