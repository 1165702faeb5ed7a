//! Looking for the device code in one file of a tree.

use anyhow::Result;

use crate::formats::container::{self, Found};
use crate::io::{AtPath, Input};
use crate::tree::TreeFile;

/// Gives `work` the file's device code, unless it has none. Errors name the file.
pub fn with_code<T>(file: &TreeFile, work: impl FnOnce(&Input, &Found) -> Result<T>) -> Result<Option<T>> {
    if file.metadata.is_file() && !container::may_hold_code(&file.start(container::SNIFF_SIZE)?) {
        return Ok(None);
    }
    let input = file.open()?;
    let result =
        container::find(&input).and_then(|found| (!found.code.is_empty()).then(|| work(&input, &found)).transpose());
    // What looks like damage may be a file that is still being written.
    result.or_else(|error| input.ensure_unchanged().and(Err(error))).at(file.path())
}

/// Says why there may be device code all the same in a file that the user asked for and in which none was found.
pub fn blind_spot(file: &TreeFile) -> Option<&'static str> {
    container::blind_spot(&file.is_named().then(|| file.start(container::SNIFF_SIZE).ok())??)
}
