//! A bundle above 4 GiB.

use std::os::unix::fs::FileExt;

use super::{GFX90A, on_gfx90a};
use crate::support::{FATLINK, Run, Scratch, noise};

#[test]
fn above_4_gib_round_trips_as_format_3_in_under_1_gib() {
    let scratch = Scratch::new();
    let raw = std::fs::File::create(scratch.path("raw")).unwrap();
    (0..=41).for_each(|index| raw.write_all_at(&noise(index, 1000), index * (100 << 20)).unwrap());

    let mut demanding = on_gfx90a(&scratch, "-compress -input=raw -output=bundle");
    demanding.env("COMPRESSED_BUNDLE_FORMAT_VERSION", "2").fails_with("Uncompressed size exceeds version 2 limit");
    assert_eq!(scratch.names(), ["raw"]);

    let script = format!(
        "ulimit -d 1048576; \"$0\" -type=o -targets={GFX90A} -compress -input=raw -output=bundle &&
         \"$0\" -type=o -targets={GFX90A} -unbundle -input=bundle -output=back && cmp raw back"
    );
    scratch.command("sh").args(["-c", &script, FATLINK]).succeeds();
    let bundle = scratch.read("bundle");
    assert_eq!(bundle[..6], *b"CCOB\x03\0");
    assert_eq!(zstd::zstd_safe::find_frame_compressed_size(&bundle[32..]), Ok(bundle.len() - 32), "not one frame");
}
