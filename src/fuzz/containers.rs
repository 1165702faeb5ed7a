//! The targets for Windows files and for offload binaries.

use anyhow::Result;

use super::{bundle, host, replaced};
use crate::formats::coff::Coff;
use crate::formats::container::{self, DeviceCode, Expected, FoundCode};

/// As in LLVM, the bundler writes out the zeros of a section that has none in the file.
const MAX_ZEROS: u64 = 64 << 20;

/// A COFF object, its archive, a DLL or a program: the rewriter, and the bundler.
pub fn coff(file: &[u8]) {
    host(file);
    if !Coff::parse(file).is_ok_and(|coff| coff.size_with_zeros() > MAX_ZEROS) {
        bundle(file);
    }
}

/// Offload binaries, loose or in a host file, and pruning them.
pub fn offload_binary(file: &[u8]) {
    let Ok(old) = container::find(file) else { return };
    if let Ok((new_file, expectations)) = pruned(&old, |id| id.len() % 2 == file.len() % 2) {
        let _ = container::find(&new_file).map(|new| new.ensure_made_from(&old, &expectations));
    }
}

/// The file with only the entries that `stays` picks by their IDs, and what it should hold.
fn pruned(old: &FoundCode, stays: impl Fn(&str) -> bool) -> Result<(Vec<u8>, Vec<Option<Expected>>)> {
    let mut replacements = Vec::new();
    for code in &old.code {
        let kept = Vec::from_iter(code.ids().enumerate().filter(|(_, id)| stays(id)).map(|(index, _)| index));
        let changes = |code: &DeviceCode| code.read_only.is_none() && kept.len() < code.entries.len();
        replacements.push(if changes(code) { code.form.subset(code, &kept)? } else { None });
    }
    replaced(old, replacements)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{select, subsequence};

    use super::super::tests::sample;
    use super::super::{bundle_of, rewritten};
    use super::*;

    fn images(found: &FoundCode) -> Vec<(String, Vec<u8>)> {
        let entries = found.code.iter().flat_map(|code| code.entries_in(code.stored));
        entries.map(|entry| (entry.id.to_owned(), entry.payload.to_vec())).collect()
    }

    #[test]
    fn the_comparison_of_dlls_notices_a_changed_byte_or_a_swapped_pointer() {
        let file = sample("coff/library.dll");
        let (old, coff) = (container::find(&file).unwrap(), Coff::parse(&file).unwrap());
        let start = |name: &[u8]| coff.sections.iter().find(|section| section.name == name).unwrap().content.start;
        let mismatch_message =
            |new: Vec<u8>| container::find(&new).unwrap().ensure_made_from(&old, &[]).unwrap_err().to_string();

        let mut changed = file.clone();
        changed[start(b".text")] ^= 1;
        assert_eq!(mismatch_message(changed), "its host code or its tables differ");
        let mut swapped = file.clone();
        swapped[start(b".hipFatB")..][..48].rotate_left(24);
        assert_eq!(mismatch_message(swapped), "the pointers to its device code differ");
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn replacements_of_any_size_are_found_again_in_windows_files(
            name in select(&["object.obj", "big.obj", "archive.lib", "library.dll"][..]),
            first in prop::option::of(1..8000usize),
            second in 1..8000usize,
            compress: bool,
        ) {
            let file = sample(&format!("coff/{name}"));
            let old = container::find(&file).unwrap();
            let make = |index: usize| [first, Some(second)][index].map(|size| vec![index as u8 + 1; size]);
            let (new_file, expectations) = rewritten(&old, make, compress).unwrap();
            let new = container::find(&new_file).unwrap();
            new.ensure_made_from(&old, &expectations).unwrap();
            for (index, (before, after)) in old.code.iter().zip(&new.code).enumerate() {
                prop_assert_eq!(&after.read_only, &None);
                prop_assert!(after.stored == make(index).map_or(before.stored.to_vec(), |code| bundle_of(&code, compress)));
            }
        }

        #[test]
        fn images_can_be_pruned_one_after_another(
            name in select(&["version-1", "registered.o", "registered.so", "registered.obj", "registered.dll"][..]),
            gpus in subsequence(vec!["gfx90a", "gfx1030", "gfx1100"], 1..3).prop_shuffle(),
        ) {
            let mut file = sample(&format!("offload_binary/{name}"));
            for gpu in gpus {
                let old = container::find(&file).unwrap();
                let (new_file, expectations) = pruned(&old, |id| !id.ends_with(gpu)).unwrap();
                let new = container::find(&new_file).unwrap();
                new.ensure_made_from(&old, &expectations).unwrap();
                prop_assert_eq!(images(&new), Vec::from_iter(images(&old).into_iter().filter(|(id, _)| !id.ends_with(gpu))));
                prop_assert!(new.code.len() + 1 == old.code.len() && new.code.iter().all(|code| code.read_only.is_none()));
                drop((old, new));
                file = new_file;
            }
        }
    }
}
