//! Files that are for one GPU by their names, whatever they contain.

pub mod aotriton;
pub mod miopen;
mod names;

pub use names::{NamedFor, named_for};
