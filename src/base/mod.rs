//! What every layer builds on: planned content, memory and threads.
//!
//! Nothing here makes a system call. The program lends it the system's help at start, through [`memory::use_pages`]
//! and [`threads::allow`]. Without that, as in the library, advice about pages is dropped and no thread is started.

#[cfg(feature = "cli")]
pub mod arena;
pub mod memory;
mod sink;
mod source;
pub mod threads;

pub use memory::release;
pub use sink::Sink;
pub use source::{Joined, STEP, Source};
