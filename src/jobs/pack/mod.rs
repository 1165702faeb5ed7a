//! Packing a tree into an archive, and unpacking it.

mod bundles;
mod copies;
mod create;
mod destination;
mod files;
mod restore;
mod tree;

pub use create::{Options, Packed, Packing};
pub use restore::{Unpacking, list};
