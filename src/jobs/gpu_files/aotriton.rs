//! AOTriton's kernel images, which are in `aotriton.images/amd-gfx942`, or `amd-gfx11xx` for a family.

use std::path::Path;

/// Returns the GPU or family that `path` is for, such as `gfx11xx`.
pub fn family_of(path: &Path) -> Option<&str> {
    let directory = path.iter().skip_while(|component| *component != "aotriton.images").nth(1)?;
    directory.to_str()?.strip_prefix("amd-").filter(|family| family.starts_with("gfx"))
}
