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

mod anchors;
#[cfg_attr(all(feature = "bundled-zstd", not(feature = "system-zstd")), path = "bundled/mod.rs")]
#[cfg_attr(any(not(feature = "bundled-zstd"), feature = "system-zstd"), path = "stable.rs")]
mod backend;
mod compare;
mod error;
mod frame_writer;
mod frames;
mod hashes;
mod header;
pub mod limits;
mod magic;
mod matcher;
mod matches;
mod md5_lanes;
mod optimal;
mod options;
mod read;
mod search;
mod shared_buffer;
mod write;

use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective as Directive;

pub use backend::leave_literals_uncompressed;
pub use error::zstd_error;
pub use frames::size_bounds;
pub use hashes::hash_together;
pub use header::{Format, Header, HeaderHash, MAGIC, Method};
pub use options::{DEFAULT_LEVEL, Options, SMALLEST_LEVEL};
pub use read::{Check, CompressedBundle, ensure_zstd_within};
pub use write::{compress, compress_to_frame, compress_to_vec, compress_with_hash};

/// LLVM reads any window that the format allows. Only the part that a frame fills is ever touched.
const MAX_WINDOW_LOG: u32 = 31;
/// zstd starts its output with a frame header, which has this length when it records no content size.
const UNSIZED_FRAME_HEADER_SIZE: usize = 6;
