//! The words and the count of failures that reports share.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::jobs::examine::blind_spot;
use crate::tree::TreeFile;

/// One file's failure is printed and counted, and the others still get their turn.
#[derive(Default)]
pub struct Failures {
    pub count: usize,
}

impl Failures {
    /// A closed pipe is a quiet success only if nothing failed.
    pub fn exit_code(self, printed: Result<()>) -> Result<ExitCode> {
        match printed {
            Err(error) if self.count == 0 || !error.is::<io::Error>() => Err(error),
            _ => Ok(if self.count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        }
    }

    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        let print = |error: &anyhow::Error| {
            self.count += 1;
            let _ = writeln!(io::stderr(), "fatlink: error: {error:#}");
        };
        result.inspect_err(print).ok()
    }
}

pub fn nothing_found(file: &TreeFile) -> String {
    blind_spot(file).map_or_else(|| "no device code".to_owned(), |reason| format!("skipped: {reason}"))
}

/// Such as `1 file` or `2 files`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// On one line, and with nothing that a terminal would act on.
pub fn printable(text: impl ToString) -> String {
    text.to_string()
        .chars()
        .map(|letter| if letter.is_control() { letter.escape_default().collect() } else { letter.to_string() })
        .collect()
}
