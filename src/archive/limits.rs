//! The sizes that bound what a reader must hold in memory.

/// A few bytes can stand for a whole block, which takes minutes to decode. So the fuzzer gets smaller limits.
const MIB: usize = if cfg!(fuzzing) { 1 << 10 } else { 1 << 20 };
/// The most bytes of a file that are transformed, and so held in memory, as one piece.
pub const MAX_PIECE_SIZE: usize = 128 * MIB;
/// The most bytes that the streams of one block hold together.
pub const MAX_BLOCK_SIZE: usize = 448 * MIB;
