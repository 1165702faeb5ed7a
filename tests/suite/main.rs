//! Runs the real binary beside the real tools. `scripts/test` installs those first.

mod builds;
mod bundler;
mod docs;
mod faults;
#[path = "../generator/mod.rs"]
pub mod generator;
mod harness;
mod layers;
mod linker;
mod pack;
mod runtimes;
mod shrink;
pub mod support;
