//! Finding, running and batching the real tools, and the shim that puts fatlink in their place.

pub mod batch;
mod caller;
pub mod device_link;
mod find;
pub mod link_line;
mod linker_options;
pub mod process;
pub mod response_files;
pub mod revised_line;
mod rocm_view;
pub mod shim;
pub mod sniff;

pub use caller::Caller;
pub use find::{RealTool, Wanted};
pub use linker_options::LinkerFamily;

pub const BUNDLER: &str = "clang-offload-bundler";
pub const LLD: &str = "ld.lld";
/// The names by which compiler drivers look for a host linker, besides [`LLD`].
pub const HOST_LINKERS: [&str; 4] = ["ld", "ld.bfd", "ld.gold", "ld.mold"];

const DEFAULT_ROCM: &str = "/opt/rocm";
