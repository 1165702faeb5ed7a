//! What became of each file.

use std::path::PathBuf;

use anyhow::Result;

pub struct FileReport {
    pub path: PathBuf,
    /// Whether the user asked for this very file.
    pub is_named: bool,
    pub result: Result<FileResult>,
}

pub struct FileResult {
    pub outcome: Outcome,
    /// The bytes that ROCm 6 will decompress whenever a program with the new file starts, if ROCm 6 may load it.
    pub inflated_at_start: u64,
    /// The bytes of images that the new file itself decompresses in each process that loads it.
    pub private_memory: u64,
    /// This is set for a wheel that holds device code. `outcome` is then about the zip file.
    pub wheel: Option<Box<WheelResult>>,
}

pub struct WheelResult {
    pub members: Vec<FileReport>,
    /// The size of all members together, before and after.
    pub installed: [u64; 2],
    /// The size of the zip file.
    pub download: [u64; 2],
    /// How many of the files that stay as they were had a wrong row in `RECORD`, or none.
    pub corrected_rows: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    NoDeviceCode,
    /// It already is as the change would make it.
    Unchanged,
    Skipped(String),
    /// `why_partial` says why some of its device code was not changed.
    Rewritten {
        before: u64,
        after: u64,
        why_partial: Option<String>,
    },
    Removed {
        size: u64,
    },
}

impl From<Outcome> for FileResult {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, inflated_at_start: 0, private_memory: 0, wheel: None }
    }
}
