//! A drop-in for `clang-offload-bundler` and `ld.lld` that makes GPU libraries smaller.

pub mod cli;
pub mod formats;
pub mod io;
pub mod jobs;
pub mod settings;
pub mod toolchain;
