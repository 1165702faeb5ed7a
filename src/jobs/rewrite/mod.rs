//! What the commands that change device code share. Each of them is a [`Change`], and knows nothing of wheels.

mod change;
mod estimate;
mod file;
mod member;
mod outcome;
mod publisher;
mod request;
mod signed;
mod spool;
mod tree;
mod wheel;

pub use change::{Change, Decision};
pub use estimate::Downloads;
pub use file::rewrite;
pub use outcome::{FileReport, FileResult, Outcome, WheelResult};
pub use publisher::Destination;
pub use request::{OtherChanges, RewriteRequest, Variant, WheelOptions};
pub use tree::{rewrite_all, rewrite_variants};
