//! CUDA fat binaries, in a file of their own or in a host file.

use crate::formats::compressed::Check;
use crate::formats::container::{self, CodeSpace, DeviceCode, Effort, Replacement};
use crate::formats::cuda::{FatBinary, Target, cubin};

/// A few bytes can claim gigabytes, which would only slow the search down.
const MAX_DECOMPRESSED: u64 = 16 << 20;

type Rewrite = for<'c> fn(&'c DeviceCode) -> Option<Replacement<'c>>;

const REWRITES: [Rewrite; 3] = [
    |code| code.form.subset(code, &Vec::from_iter((0..code.entries.len()).step_by(2))).ok()?,
    |code| code.form.compress(code, Effort::default()).ok()?,
    |code| code.form.decompress(code).ok(),
];

/// A rewritten file of fat binaries must read back as expected. A host file may be too damaged for that.
pub fn cuda(file: &[u8]) {
    let Ok(old) = container::find(file) else { return };
    if old.code.iter().map(|code| code.raw_size).fold(0, u64::saturating_add) > MAX_DECOMPRESSED {
        return;
    }
    for code in &old.code {
        code.entry_storage();
        let _ = FatBinary::parse(code.stored).map(|parsed| parsed.defines_nothing());
        let _ = code.for_each_entry(Check::Hash, |_, entry| {
            let _ = Target::from_id(entry.id).map(|target| cubin::check(entry.payload, target));
            Ok(())
        });
    }
    let is_fat_binary = file.starts_with(crate::formats::cuda::MAGIC) && old.code_space() == CodeSpace::WholeFile;
    for rewrite in REWRITES {
        let replacements = old.code.iter().map(|code| code.ensure_replaceable().ok().and_then(|()| rewrite(code)));
        let Ok((new_file, expected)) = super::replaced(&old, replacements.collect()) else { continue };
        let compared = container::find(&new_file).and_then(|new| new.ensure_made_from(&old, &expected));
        assert!(!is_fat_binary || compared.is_ok(), "{compared:?}");
    }
}
