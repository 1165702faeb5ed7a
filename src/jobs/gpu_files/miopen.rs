//! MIOpen's databases and models, and which of them MIOpen opens on a GPU.
//!
//! A database is named `[batchnorm_]GPU[_xnack]COUNT.ENDING`. The count of compute units is `_36` up to 64, and
//! hexadecimal above that, as in `gfx90a68.db.txt`. If no file has the exact count, MIOpen looks for the nearest count
//! among the files of the same GPU. A model's name starts with the GPU too, as in `gfx90a_metadata.tn.model`.

use std::path::Path;

use crate::formats::gpu::{Gpu, Processor, Vendor};
use crate::jobs::keep::names_vendor;

const OWN_ENDINGS: &[&str] = &[".fdb.txt", ".tn.model", ".ktn.model"];
/// Other programs use these too.
const COMMON_ENDINGS: &[&str] = &[".db.txt", ".db", ".fdb", ".kdb"];

/// Returns the GPU in a name of MIOpen's form.
pub fn processor_of(name: &str) -> Option<&'static str> {
    OWN_ENDINGS.iter().chain(COMMON_ENDINGS).find(|ending| name.ends_with(*ending))?;
    let name = name.strip_prefix("batchnorm_").unwrap_or(name);
    let is_count = |text: &str| text.len() != 1 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    Processor::all()
        .iter()
        .map(|known| known.name)
        .find(|gpu| name.strip_prefix(gpu).and_then(|rest| rest.split(['_', '.']).next()).is_some_and(is_count))
}

/// Whether this file shows that its directory is MIOpen's.
pub fn marks_directory(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    processor_of(&name).is_some()
        && (OWN_ENDINGS.iter().any(|ending| name.ends_with(ending))
            || path.iter().rev().take(3).any(|component| component.eq_ignore_ascii_case("miopen")))
}

pub(super) fn is_named_for_any(processor: &str, keep: &[Gpu]) -> bool {
    keep.iter().any(|gpu| match &*gpu.processor {
        "gfx802" => processor == "gfx802" || processor == "gfx803",
        kept => kept.starts_with(processor),
    }) || !names_vendor(keep, Vendor::Amd)
}

/// MIOpen up to ROCm 7.2 loads gfx908's model on every GPU but gfx90a and gfx942, and throws if it is missing.
pub fn is_fallback_for_any(name: &str, keep: &[Gpu]) -> bool {
    matches!(name, "gfx908.tn.model" | "gfx908_metadata.tn.model")
        && keep.iter().any(|gpu| !matches!(&*gpu.processor, "gfx90a" | "gfx942"))
}
