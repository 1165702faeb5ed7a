//! Writes that fail, and runs that are stopped.

use std::io::Write;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::{describe, shell};
use crate::support::{Run, Scratch, noise, wait_until};

fn packed_noise() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("tree/a", "small");
    scratch.write("tree/b", noise(1, 2 << 20));
    scratch.fatlink("pack tree -o archive").succeeds();
    scratch
}

#[test]
fn a_failed_write_leaves_old_files_and_no_new_ones() {
    let scratch = packed_noise();
    scratch.write("copy/a", "old");
    let before = (scratch.names(), scratch.read("archive"));
    shell(&scratch, "ulimit -f 100; $0 unpack archive -o copy --force").fails_with("'copy/b': File too large");
    shell(&scratch, "ulimit -f 100; $0 unpack archive -o new/copy").fails_with("'new/copy/b': File too large");
    scratch.fatlink("pack tree -o /dev/full").fails_with("'/dev/full': No space left on device");
    assert!((scratch.names(), scratch.read("archive")) == before);
    assert_eq!(scratch.read("copy/a"), b"old");
}

#[test]
fn a_stopped_unpack_leaves_no_file_of_the_tree() {
    let scratch = packed_noise();
    let (archive, before) = (scratch.read("archive"), scratch.names());
    for signal in [Signal::TERM, Signal::KILL] {
        let mut child = scratch.fatlink("unpack - -o copy").stdin(Stdio::piped()).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        pipe.write_all(&archive[..archive.len() - 1]).unwrap();
        wait_until(|| scratch.names().iter().any(|name| name.starts_with("copy/") && name.ends_with("/b")));
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), None);
        assert!(!scratch.path("copy/a").exists() && !scratch.path("copy/b").exists());
        assert!(signal == Signal::KILL || scratch.names() == before);
    }
    scratch.fatlink("unpack archive -o copy").succeeds();
    assert!(describe(&scratch.path("copy")).ends_with(&describe(&scratch.path("tree"))[1..]));
}
