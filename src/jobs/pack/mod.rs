//! Packing a tree into an archive, and unpacking it.

mod bundles;
mod copies;
mod create;
mod destination;
mod files;
mod members;
mod restore;

pub use create::{Options, Packed, Packing};
pub use restore::{Unpacking, list};
