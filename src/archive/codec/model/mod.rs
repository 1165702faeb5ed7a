//! The models of `--smallest`: they predict each bit, and an arithmetic coder spends little on what was predicted.
//!
//! One function serves both directions, so they cannot drift apart. All arithmetic is on integers, so every machine
//! decodes alike. Every constant in this folder is part of the archive format.

mod bytes;
mod code;
mod coder;
mod history;
mod matcher;
mod operands;
mod operations;
mod predictor;

pub use bytes::{compress_bytes, decompress_bytes};
pub use code::{compress_code, decompress_code};

/// Returns the most memory that either model takes for a segment.
pub fn memory(size: usize) -> usize {
    (size * 256).min(128 << 20) + size * 6
}

/// Folds values into a context.
fn hash<const N: usize>(values: [u32; N]) -> u32 {
    values
        .into_iter()
        .fold(0, |hash: u32, value| (hash.rotate_left(13) ^ value).wrapping_add(1).wrapping_mul(0x2c92_77b5))
}

fn fold(value: u64) -> u32 {
    (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

/// Returns how many bits index a table for `items`, so that small inputs set up small tables.
fn table_bits(items: usize, most: u32) -> u32 {
    items.next_power_of_two().ilog2().clamp(12, most)
}
