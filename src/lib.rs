//! A drop-in for `clang-offload-bundler` and `ld.lld` that makes GPU libraries smaller.
//!
//! Most of fatlink is its command line. As a library it reads the device code in built files, and writes bundles. With
//! `default-features = false` it pulls in nothing of the command line. It starts no threads: a call that is made inside
//! a rayon pool shares its work with that pool.
//!
//! This program lists the entries of a bundle or a shared library, and extracts them:
//!
//! ```no_run
#![doc = include_str!("../examples/extract.rs")]
//! ```

#![deny(missing_docs)]
// Parts of `formats` are used only by the commands.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod base;
mod formats;
mod library;

pub use library::{Bundle, BundleWriter, Content, Entry, EntryId, Error, File, Reference, bundles, why_not_examined};

#[cfg(feature = "cli")]
mod archive;
#[cfg(feature = "cli")]
mod cli;
#[cfg(all(feature = "cli", any(test, fuzzing)))]
pub mod fuzz;
#[cfg(feature = "cli")]
mod io;
#[cfg(feature = "cli")]
mod jobs;
#[cfg(feature = "cli")]
mod settings;
#[cfg(feature = "cli")]
mod sys;
#[cfg(feature = "cli")]
mod toolchain;
#[cfg(feature = "cli")]
mod tree;

#[cfg(feature = "cli")]
pub use cli::main;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use io::Allocator;

/// Makes a property test try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
