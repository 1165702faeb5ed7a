//! The host files whose device code a build left uncompressed, judged by its log and by the files as they are at its end.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::cli::log::{LogLine, Work};
use crate::formats::bundle;
use crate::formats::elf::Elf;
use crate::io::Input;

/// The reason for a host link whose output we did not try to compress.
const NOT_TRIED: &str = "the link names no runtime, or compressing is switched off; FATLINK_ROCM names a release";

/// Groups the files by the reason. `last_writers` has the last call that wrote each file of the build.
pub fn plain_host_files(last_writers: &BTreeMap<&Path, &LogLine>) -> BTreeMap<String, Vec<PathBuf>> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    // Opening a pipe could wait for ever.
    for (&path, call) in last_writers.iter().filter(|(path, call)| call.work == Work::HostLink && path.is_file()) {
        let reason = match &call.left_plain {
            Some(reason) => without_file_names(reason),
            None if call.output_bytes.is_none() && starts_with_plain_bundle(path) => NOT_TRIED.to_owned(),
            None => continue,
        };
        files.entry(reason).or_default().push(path.into());
    }
    files
}

fn starts_with_plain_bundle(path: &Path) -> bool {
    let Ok(bytes) = Input::open(path) else { return false };
    let Ok(file) = Elf::parse(&bytes) else { return false };
    file.section_named(".hip_fatbin").is_some_and(|section| file.bytes(section).starts_with(bundle::MAGIC.as_bytes()))
}

/// Drops the quoted paths from a reason, so that reasons which differ only in those are counted together.
pub fn without_file_names(reason: &str) -> String {
    let parts = reason.split(": ").filter(|part| !(part.starts_with('\'') && part.ends_with('\'')));
    parts.collect::<Vec<_>>().join(": ")
}
