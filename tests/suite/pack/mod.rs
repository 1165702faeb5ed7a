//! `pack` and `unpack`.

mod bundles;
mod damage;
mod device_code;
mod faults;
mod released;
mod sample;
mod trees;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::support::{IS_WINDOWS, Run, Scratch};

/// A line for everything in a tree, with all that an archive keeps of it.
fn describe(root: &Path) -> Vec<String> {
    let entries = walkdir::WalkDir::new(root).sort_by_file_name().into_iter().map(Result::unwrap);
    let line = |entry: walkdir::DirEntry| {
        let (path, metadata) = (entry.path(), fs::symlink_metadata(entry.path()).unwrap());
        let content = match metadata.file_type() {
            kind if kind.is_file() => {
                format!("{} {:.32}", metadata.nlink(), blake3::hash(&fs::read(path).unwrap()).to_hex())
            }
            kind if kind.is_symlink() => format!("-> {:?}", fs::read_link(path).unwrap()),
            _ => "-".to_owned(),
        };
        let name = path.strip_prefix(root).unwrap();
        // Windows has no bits for running a file, and counts time in steps of 100 ns.
        let (mode, nanoseconds) = match (metadata.mode(), metadata.mtime_nsec()) {
            (mode, nanoseconds) if IS_WINDOWS => (mode & !0o111, nanoseconds / 100 * 100),
            exact => exact,
        };
        format!("{name:?} {mode:o} {}.{nanoseconds:09} {content}", metadata.mtime())
    };
    entries.map(line).collect()
}

/// Packs `tree` into `archive`, checks that it unpacks to an equal `copy`, and returns the archive's size.
#[track_caller]
fn round_trip(scratch: &Scratch, flags: &str) -> usize {
    let _ = fs::remove_dir_all(scratch.path("copy"));
    scratch.fatlink("pack tree -o archive").words(flags).succeeds();
    scratch.fatlink("unpack archive -o copy").succeeds();
    assert_eq!(describe(&scratch.path("copy")), describe(&scratch.path("tree")));
    scratch.read("archive").len()
}

/// A shell in the folder, in which `$0` is fatlink.
fn shell(scratch: &Scratch, script: &str) -> std::process::Command {
    let mut command = scratch.command("bash");
    command.args(["-e", "-o", "pipefail", "-c", script, crate::support::FATLINK]);
    command
}
