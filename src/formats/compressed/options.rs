//! The choices that a compressed bundle's writer has.

use super::header::Format;

/// LLVM's default.
pub const DEFAULT_LEVEL: i32 = 3;
pub const SMALLEST_LEVEL: i32 = 19;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub level: i32,
    /// `None` is format 2 until a size needs format 3.
    pub format: Option<Format>,
    /// Leaves literals uncoded, so that an archive around the file can still match them.
    pub raw_literals: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { level: DEFAULT_LEVEL, format: None, raw_literals: false }
    }
}
