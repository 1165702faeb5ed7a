//! Where the bytes of a tree are, and what each way of shrinking it would save.

mod duplicates;
mod inventory;
mod probe;
mod sampler;
mod savings;

pub use self::inventory::{FileCode, Inventory, Kind};
pub use self::sampler::{Sampler, SamplingEffort};
pub use self::savings::{CompressOption, Savings, Treatment};
