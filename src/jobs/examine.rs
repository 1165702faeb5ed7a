//! Looking for the device code in one file of a tree.

use anyhow::Result;

use crate::formats::SkipReason;
use crate::formats::container::{self, FoundCode};
use crate::io::{AtPath, Input};
use crate::tree::TreeFile;

pub struct Examination<T> {
    /// This is `None` for a file in which no device code was found.
    pub result: Option<T>,
    /// Why the file may have device code that was not found.
    pub skip_reason: Option<SkipReason>,
}

/// Calls `work` on the device code that the file's tables lead to, unless there is none. Errors name the file.
pub fn with_code<T>(file: &TreeFile, work: impl FnOnce(&Input, &FoundCode) -> Result<T>) -> Result<Option<T>> {
    examine(file, container::find, work).map(|examined| examined.result)
}

/// As [`with_code`], with embedded code too.
pub fn with_all_code<T>(file: &TreeFile, work: impl FnOnce(&Input, &FoundCode) -> Result<T>) -> Result<Examination<T>> {
    examine(file, container::find_all, work)
}

/// The reason why a file in which [`with_code`] found nothing may have device code all the same.
pub fn skip_reason(file: &TreeFile) -> Result<Option<SkipReason>> {
    // A pipe cannot be read again.
    if !file.metadata.is_file() {
        return Ok(None);
    }
    let Examination { result, skip_reason } = with_all_code(file, |_, _| Ok(SkipReason::Embedded))?;
    Ok(result.or(skip_reason))
}

fn examine<T>(
    file: &TreeFile,
    find: fn(&[u8]) -> Result<FoundCode<'_>>,
    work: impl FnOnce(&Input, &FoundCode) -> Result<T>,
) -> Result<Examination<T>> {
    let start = file.start(container::SNIFF_SIZE)?;
    if file.metadata.is_file() && !container::may_hold_code(&start) {
        return Ok(Examination {
            result: None,
            skip_reason: container::why_unreadable(&start).map(SkipReason::NotExamined),
        });
    }
    let input = file.open()?;
    let examined = find(&input).and_then(|found| {
        let result = (!found.code.is_empty()).then(|| work(&input, &found)).transpose()?;
        Ok(Examination { result, skip_reason: found.unexamined.map(SkipReason::NotExamined) })
    });
    // What looks like damage may be a file that is still being written.
    examined.or_else(|error| input.ensure_unchanged().and(Err(error))).at(file.path())
}
