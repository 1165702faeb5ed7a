//! NVIDIA's device code: the fat binary that holds it, and which of its entries a GPU can use.

pub mod cubin;
mod entry;
mod fat_binary;
mod target;
#[cfg(test)]
mod tests;

pub use self::entry::{ALIGNMENT, Codec, Entry};
pub use self::fat_binary::{FatBinary, MAGIC, MAX_BYTES_PARSED, MAX_EMPTY_CUBIN_SIZE, START};
pub use self::target::{CodeKind, Target, needed_entries};
