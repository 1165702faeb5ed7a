//! Inputs, atomic outputs, threads and signals: everything that is specific to Linux.

mod error;
mod input;
mod mappings;
pub mod memory;
mod output;
mod scratch;
pub mod signals;
mod sink;
mod source;
mod stamp;
pub mod threads;

pub use error::{AtPath, names_a_file, quoted, write_failure};
pub use input::Input;
pub use mappings::release;
pub use output::{Output, allow_many_outputs};
pub use scratch::ScratchDir;
pub use sink::Sink;
pub use source::{Joined, STEP, Source};
pub use stamp::{Stamp, identity};
