//! The error that sends a link to the real linker.

use std::fmt;

/// The error for input that may well be valid, but is a job for the real linker.
#[derive(Debug)]
pub struct Unsupported(pub String);

impl fmt::Display for Unsupported {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Unsupported {}

/// Like `ensure!`, with [`Unsupported`] as the error.
macro_rules! supported_if {
    ($condition:expr, $($reason:tt)+) => {
        anyhow::ensure!($condition, $crate::formats::code_object::Unsupported(format!($($reason)+)))
    };
}
pub(crate) use supported_if;
