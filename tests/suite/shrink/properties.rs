//! What must hold for any bundle, and for any damage to a real file.

use std::sync::LazyLock;

use fatlink::formats::compressed::Check;
use fatlink::formats::host::{self, Replacement};
use fatlink::io::{Joined, Source};
use proptest::prelude::*;
use proptest::sample::Index;

use super::fixtures::{Project, bundle};
use crate::support::{Run, seeded};

/// A program from each of two linkers, an object, an archive, and a program with SYCL images.
static FILES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let project = Project::new((7, 0));
    let scratch = &project.scratch;
    project.link("-no-pie main.o one.o two.o -o fixed");
    project.link("-fuse-ld=lld -Wl,-z,pack-relative-relocs main.o one.o two.o -o relr");
    scratch.command("ar").words("rcs lib.a one.o main.o two.o").succeeds();
    super::sycl::assemble(scratch, "spir64", 2);
    project.link("-shared spir64.o -o sycl.so");
    ["fixed", "relr", "one.o", "lib.a", "sycl.so"].map(|name| scratch.read(name)).into()
});

/// Replaces every piece that can be replaced by `make` of its index, and returns the new file.
fn rewritten(code: &host::DeviceCode, make: impl Fn(usize) -> Option<Vec<u8>>) -> anyhow::Result<Vec<u8>> {
    let replacements = code.pieces.iter().enumerate().map(|(index, piece)| {
        let mut bytes = Joined::default();
        bytes.push(make(index).filter(|_| piece.pinned.is_none())?);
        Some(Replacement { bytes, compressed: false })
    });
    code.rewrite(replacements.collect())?.read_all()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn replacements_of_any_size_are_found_again(file: Index, sizes in [1..140_000usize, 1..140_000], only_second: bool) {
        let old = host::find(file.get(&FILES[..4]).as_slice()).unwrap();
        let make = |index: usize| {
            let is_replaced = !only_second || index + 1 == old.pieces.len();
            is_replaced.then(|| bundle(&[("gfx90a", &vec![index as u8 + 1; sizes[index]])]))
        };
        let new_file = rewritten(&old, make).unwrap();
        let new = host::find(&new_file).unwrap();
        new.ensure_same_surroundings(&old).unwrap();
        for (index, (before, after)) in old.pieces.iter().zip(&new.pieces).enumerate() {
            prop_assert!(after.pinned.is_none() && after.stored == make(index).unwrap_or(before.stored.to_vec()));
        }
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn damage_never_causes_a_panic(file: Index, changes in prop::collection::vec(any::<(Index, bool, u8)>(), 1..6)) {
        let mut bytes = file.get(&FILES).clone();
        for (place, from_end, value) in changes {
            // The tables are at either end.
            let offset = place.index(3000);
            let offset = if from_end { bytes.len() - 1 - offset } else { offset / 2 };
            bytes[offset] = value;
        }
        let _ = host::dependencies(&bytes);
        if let Ok(old) = host::find(&bytes) {
            old.pieces.iter().for_each(|piece| drop(piece.content(Check::Damage)));
            if let Ok(new_file) = rewritten(&old, |_| Some(bundle(&[("gfx90a", b"code")]))) {
                let _ = host::find(&new_file).map(|new| new.ensure_same_surroundings(&old));
            }
        }
    }
}

#[test]
fn the_comparison_notices_a_changed_byte_of_code_or_a_swapped_pointer() {
    use object::{Object, ObjectSection};
    let file = &FILES[0];
    let old = host::find(file).unwrap();
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&file[..]).unwrap();
    let start = |name| elf.section_by_name(name).unwrap().file_range().unwrap().0 as usize;
    let complaint =
        |changed: Vec<u8>| host::find(&changed).unwrap().ensure_same_surroundings(&old).unwrap_err().to_string();

    let mut changed = file.clone();
    changed[start(".text") + 9] ^= 1;
    assert_eq!(complaint(changed), "section .text differs");
    let mut swapped = file.clone();
    swapped[start(".hipFatBinSegment")..][..48].rotate_left(24);
    assert_eq!(complaint(swapped), "the pointers to its device code differ");
}
