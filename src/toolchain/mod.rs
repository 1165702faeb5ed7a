//! Finding, running and batching the real tools, and the ways of putting fatlink in their place.

pub mod batch;
pub mod bazel;
mod caller;
pub mod device_link;
pub mod divert;
mod find;
pub mod host_linker;
pub mod identity;
pub mod link_line;
mod linker_options;
pub mod preload;
pub mod process;
pub mod response_files;
pub mod revised_line;
pub mod shim;
pub mod sniff;
pub mod stored;

pub use caller::Caller;
pub use find::{RealTool, WantedTool, real_intercepted_tool};
pub use linker_options::LinkerFamily;

pub const BUNDLER: &str = "clang-offload-bundler";
pub const LLD: &str = "ld.lld";
/// The names by which compiler drivers look for a host linker, besides [`LLD`].
pub const HOST_LINKERS: [&str; 4] = ["ld", "ld.bfd", "ld.gold", "ld.mold"];

/// Where a ROCm installation keeps the bundler and lld.
const ROCM_TOOL_FOLDERS: [&str; 3] = ["llvm/bin", "lib/llvm/bin", "bin"];
