//! What a self-inflating file carries: a stream that holds its SYCL images, and the code that restores them.
//!
//! `docs/self-inflating.md` specifies the stream. Users store these files, so version 1 must be read for ever.

mod matcher;
mod sequences;
pub mod stream;
pub mod stub;
#[cfg(test)]
mod tests;
