//! Looking for the device code in one file of a tree.

use anyhow::{Context, Result};

use crate::formats::host::{self, DeviceCode};
use crate::formats::kernel;
use crate::io::{AtPath, Input};
use crate::tree::TreeFile;

/// Gives `work` the file's device code, unless it has none. Errors name the file.
pub fn with_code<T>(file: &TreeFile, work: impl FnOnce(&Input, &DeviceCode) -> Result<T>) -> Result<Option<T>> {
    if file.metadata.is_file() && !host::may_hold_code(&file.start(host::SNIFF_SIZE)?) {
        return Ok(None);
    }
    let input = Input::open(file.path())?;
    let result = find(&input).and_then(|code| (!code.pieces.is_empty()).then(|| work(&input, &code)).transpose());
    // What looks like damage may be a file that is still being written.
    result.or_else(|error| input.ensure_unchanged().and(Err(error))).at(file.path())
}

/// A bundle's table is checked against its size, and so must a bare code object's be.
fn find(file: &[u8]) -> Result<DeviceCode<'_>> {
    kernel::ensure_whole(file)?;
    let code = host::find(file)?;
    for (piece, member) in code.pieces.iter().filter_map(|piece| Some((piece, piece.member?))) {
        kernel::ensure_whole(piece.stored).with_context(|| format!("member {}", member.escape_ascii()))?;
    }
    Ok(code)
}

/// Says why there may be device code all the same in a file that the user asked for and in which none was found.
pub fn blind_spot(file: &TreeFile) -> Option<&'static str> {
    host::blind_spot(&file.is_named().then(|| file.start(host::SNIFF_SIZE).ok())??)
}
