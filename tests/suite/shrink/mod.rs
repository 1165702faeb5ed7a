//! `list`, `extract`, `verify`, `compress`, `decompress` and `prune`.

mod evidence;
pub mod fixtures;
mod inspect;
mod linked;
mod objects;
mod prune;
mod real_files;
pub mod runtime;
mod safety;
mod sycl;
