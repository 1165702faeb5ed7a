//! What the commands that change device code share. Each of them is a [`Change`].

mod change;
mod file;
mod tree;

pub use change::{Change, Decision};
pub use file::{Destination, Done, Outcome, rewrite};
pub use tree::{OtherChanges, Report, Request, rewrite_all};
