//! zstd at the one version that the `bundled-zstd` feature builds, with its experimental API.
//!
//! `stable.rs` has the same items for any other build. No other module may use more than zstd's stable API.

mod context;
mod decoder;
mod encoder;

pub use decoder::{Decoder, decompress_into};
pub use encoder::{Encoder, HAS_EXTENDED_ENCODER, leave_literals_uncompressed};
