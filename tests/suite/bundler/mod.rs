//! The bundler role, beside LLVM 19 and 22.

mod clang;
mod container;
mod large;
mod sizes;

use crate::support::Scratch;

const HOST: &str = "host-x86_64-unknown-linux-gnu";
const GFX90A: &str = "hipv4-amdgcn-amd-amdhsa--gfx90a";

/// Our bundler, on one GPU's entry of a `-type=o` bundle.
fn on_gfx90a(scratch: &Scratch, args: &str) -> std::process::Command {
    scratch.fatlink(&format!("-type=o -targets={GFX90A} {args}"))
}
