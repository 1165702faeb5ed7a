//! What a command decides for each piece of device code in a file.

use anyhow::Result;

use crate::base::{Joined, Source};
use crate::formats::container::{DeviceCode, FoundCode, Replacement};
use crate::tree::TreeFile;

pub enum Decision<'a> {
    /// It already is as the change would make it.
    Keep,
    /// It cannot be changed, for this reason.
    Decline(String),
    Replace(Replacement<'a>),
    /// Only some of the change can be made, and this is why the rest cannot.
    ReplaceInPart(Replacement<'a>, String),
}

impl Decision<'_> {
    /// Gives the same decision with nothing borrowed from the code that it is about.
    pub(super) fn into_owned(self) -> Result<Decision<'static>> {
        let owned = |new: Replacement| {
            anyhow::Ok(Replacement {
                bytes: Joined::of(new.bytes.read_all()?),
                is_compressed: new.is_compressed,
                joins_stream: new.joins_stream,
                expected: new.expected,
            })
        };
        Ok(match self {
            Self::Keep => Decision::Keep,
            Self::Decline(reason) => Decision::Decline(reason),
            Self::Replace(new) => Decision::Replace(owned(new)?),
            Self::ReplaceInPart(new, reason) => Decision::ReplaceInPart(owned(new)?, reason),
        })
    }
}

pub trait Change: Sync {
    /// What the change needs to know about a file as a whole.
    type FileSummary: Sync;
    /// Whether a file that cannot be changed is an error, where it would otherwise be skipped.
    const SKIPPING_IS_AN_ERROR: bool = false;

    fn summarise(&self, file: &TreeFile, found: &FoundCode) -> Result<Self::FileSummary>;

    /// Gives the decision if it takes no work, or `None` for code to hand to [`Change::apply`].
    fn decide_cheaply(&self, summary: &Self::FileSummary, code: &DeviceCode) -> Option<Decision<'static>>;

    fn apply<'c>(&self, summary: &Self::FileSummary, code: &'c DeviceCode) -> Result<Decision<'c>>;

    /// Whether a file is worth writing for this code's replacement, even if the file gets no smaller.
    fn is_worth_growth(&self, _summary: &Self::FileSummary, _code: &DeviceCode) -> bool {
        true
    }

    /// Whether this code, once it is replaced, takes private memory in every process that loads the new file.
    fn takes_private_memory(&self, _code: &DeviceCode) -> bool {
        false
    }

    /// The bytes of this code that a runtime will decompress whenever a program with the new file starts.
    fn inflated_at_start(&self, _summary: &Self::FileSummary, _code: &DeviceCode, _is_replaced: bool) -> u64 {
        0
    }
}
