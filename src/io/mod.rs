//! Inputs, atomic outputs, threads, memory, and tidying up after a run that ends early.

mod cleanup;
mod error;
mod input;
mod mappings;
pub mod memory;
mod output;
mod replace;
mod scratch;
pub mod signals;
mod sink;
mod source;
mod stamp;
pub mod threads;

pub use cleanup::{Cleanup, uninterrupted};
pub use error::{AtPath, names_a_file, quoted, write_failure};
pub use input::Input;
pub use mappings::release;
pub use output::Output;
pub use replace::replace_with_links;
pub use scratch::ScratchDir;
pub use sink::Sink;
pub use source::{Joined, STEP, Source};
pub use stamp::Stamp;

pub use crate::sys::files::allow_many_open_files as allow_many_outputs;
