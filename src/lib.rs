//! A drop-in for `clang-offload-bundler` and `ld.lld` that makes GPU libraries smaller.
//!
//! Most of fatlink is its command line. As a library it reads the device code in built files. This program lists the
//! entries of a bundle or a shared library, and extracts them:
//!
//! ```no_run
#![doc = include_str!("../examples/extract.rs")]
//! ```

#![deny(missing_docs)]

mod api;
mod archive;
mod cli;
#[cfg(any(test, fuzzing))]
pub mod exercise;
mod formats;
mod io;
mod jobs;
mod settings;
mod sys;
mod toolchain;
mod tree;

pub use api::{Bundle, Entry, bundles};
pub use cli::main;
#[doc(hidden)]
pub use io::memory::Allocator;

/// For property tests: the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
