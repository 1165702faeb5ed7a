//! What every layer builds on: planned content, memory and threads.
//!
//! Nothing here makes a system call. The program passes in what needs one: [`memory::set_hooks`], [`threads::set_budget`]
//! and each [`Releasable`]. Without those, as in the library, advice about pages is dropped and no thread is started.

#[cfg(feature = "cli")]
pub mod arena;
pub mod memory;
pub mod progress;
mod release;
mod sink;
mod source;
pub mod threads;

pub use release::{Releasable, ReleaseSubscription, release};
pub use sink::Sink;
pub use source::{Joined, STEP, Source};
