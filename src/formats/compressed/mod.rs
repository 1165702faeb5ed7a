//! A compressed bundle: a header, and one whole plain bundle as a zstd or zlib stream.
//!
//! ```text
//! "CCOB", u16 format, u16 method (0 zlib, 1 zstd), then
//!   format 1:                 u32 raw size, hash
//!   format 2: u32 total size, u32 raw size, hash
//!   format 3: u64 total size, u64 raw size, hash
//! ```
//!
//! Integers are little-endian, the total size includes the header, and the hash is the first 8 bytes
//! of the content's MD5. Newer comgr keys a cache on that hash, so it must always be the real one.

mod decoder;
mod encoder;
mod error;
mod frame;
mod header;
mod matcher;
mod matches;
mod optimal;
mod options;
mod read;
mod search;
mod shared_buffer;
mod windowless;
mod write;
mod zstd_calls;

pub use error::zstd_error;
pub use header::{Format, Header, MAGIC, Method};
pub use options::{DEFAULT_LEVEL, Options, SMALLEST_LEVEL};
pub use read::{Check, CompressedBundle};
pub use write::{compress, compress_to_frame, compress_to_vec};
