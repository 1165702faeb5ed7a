//! Device code comes back exactly, and costs less than in a general archive.

use proptest::prelude::*;

use super::{round_trip, sample, shell};
use crate::generator::{GFX90A, GFX1030, Library};
use crate::shrink::fixtures::{bundle, code_object};
use crate::support::{Run, Scratch, seeded};

fn seven_zip_size(scratch: &Scratch) -> usize {
    scratch.command("7zz").words("a -mx=9 peer.7z tree").succeeds();
    scratch.read("peer.7z").len()
}

#[test]
fn every_kind_of_file_comes_back_in_both_modes() {
    let scratch = Scratch::new();
    sample::write(&scratch);
    let (default, smallest) = (round_trip(&scratch, ""), round_trip(&scratch, "--smallest"));
    assert!(smallest < default, "{smallest} and {default}");
}

#[test]
fn a_library_is_smaller_than_with_7zip_on_any_number_of_threads() {
    let scratch = Scratch::new();
    for gpu in [GFX90A, GFX1030] {
        let library = Library::new(gpu, 7);
        scratch.write(format!("tree/{}.co", gpu.name), bundle(&[(gpu.name, &code_object(&library, 40))]));
        scratch.write(format!("tree/{}.dat", gpu.name), sample::catalogue(&library, 40, 500));
    }
    let mut to_beat = seven_zip_size(&scratch);
    for flags in ["", "--smallest"] {
        let size = round_trip(&scratch, flags);
        assert!(size < to_beat, "{flags}: {size} is not below {to_beat}");
        to_beat = size;
        let alone = scratch.fatlink("pack tree -o -").words(flags).env("FATLINK_THREADS", "1").succeeds();
        assert!(alone.stdout_bytes == scratch.read("archive"));
    }
}

#[test]
fn code_objects_are_found_in_any_holder() {
    let scratch = Scratch::new();
    scratch.write("tree/kernels.co", code_object(&Library::new(GFX90A, 1), 30));
    let bare = round_trip(&scratch, "");
    assert!(bare + 1000 < seven_zip_size(&scratch));
    shell(&scratch, "cd tree; tar cf a.tar kernels.co; ar rc b.a a.tar; rm kernels.co a.tar").succeeds();
    assert!(round_trip(&scratch, "") < bare + 500);
}

#[test]
fn the_output_of_our_own_linker_packs_as_well_as_llds() {
    let scratch = Scratch::new();
    let library = Library::new(GFX90A, 1);
    scratch.write("tree/kernels.co", code_object(&library, 30));
    let llds = round_trip(&scratch, "");
    let objects = library.write(&scratch.path("objects"), 0..30).unwrap();
    scratch.fatlink("ld -shared -o tree/kernels.co").args(objects).env("FATLINK_MODE", "native").succeeds();
    assert!(round_trip(&scratch, "") < llds + llds / 20);
}

/// Each changed file lies between sound ones, which share their names with it.
#[test]
fn files_that_only_look_like_device_code_come_back() {
    let scratch = Scratch::new();
    sample::write(&scratch);
    let names = ["library/gfx1100.hsaco", "library/kernels.dat", "libhost.so.1", "kernel.o"];
    let originals = names.map(|name| scratch.read(format!("tree/{name}")));
    let mut rng = fastrand::Rng::with_seed(1);
    for case in 0..400 {
        let mut bytes = originals[case % originals.len()].clone();
        let size = bytes.len();
        for _ in 0..case % 7 {
            // The headers at either end decide the most.
            let place = [rng.usize(..size), rng.usize(..64), size - 1 - rng.usize(..900)][rng.usize(..3)];
            bytes[place] = [rng.u8(..), 0, 0xff][rng.usize(..3)];
        }
        bytes.truncate(if case % 11 == 0 { rng.usize(..size) } else { size });
        scratch.write(format!("tree/changed/{case:03}"), bytes);
    }
    round_trip(&scratch, "");
}

proptest! {
    #![proptest_config(seeded(12))]

    /// The special words are branches near and far, and those with which the archive marks labels.
    #[test]
    fn any_words_come_back_as_code(
        words in prop::collection::vec(prop_oneof![
            any::<u32>(),
            any::<u16>().prop_map(|far| 0xbf82_0000 | u32::from(far)),
            (-9..9_i16, prop::sample::select(vec![0xbf84_u32, 0xbfa0])).prop_map(|(near, branch)| branch << 16 | u32::from(near as u16)),
            0xbfff_fffe..=0xbfff_ffff_u32,
        ], 1..400),
        processor in prop::sample::select(vec![0x3f_u8, 0x36, 0x41, 0x48]),
    ) {
        use object::{Object, ObjectSection};
        let mut kernel = Library::new(GFX90A, 1).kernel(0).object;
        let (start, size) = object::File::parse(&*kernel).unwrap().section_by_name(".text").unwrap().file_range().unwrap();
        let bytes = words.iter().flat_map(|word| word.to_le_bytes()).cycle();
        kernel[start as usize..][..size as usize].iter_mut().zip(bytes).for_each(|(old, new)| *old = new);
        kernel[48] = processor;
        let scratch = Scratch::new();
        scratch.write("tree/kernel.o", kernel);
        round_trip(&scratch, "");
        round_trip(&scratch, "--smallest");
    }
}
