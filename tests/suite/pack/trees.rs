//! What an archive keeps of a tree, and where it puts it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use serde_json::Value;

use super::{describe, round_trip, shell};
use crate::support::{Run, Scratch, noise, seeded};

fn varied_tree() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("tree/a/b/text", "one\r\ntwo\r\n".repeat(100));
    scratch.write("tree/a b/-dash\nline", "\u{feff}x");
    scratch.write(OsStr::from_bytes(b"tree/caf\xe9"), noise(1, 5000));
    scratch.write("tree/a.dense", noise(2, 1_200_000));
    let script = "cd tree; mkdir -p empty/er shared; : >nothing; mkfifo pipe; ln a/b/text again; ln -s /etc absolute
        ln -s ../nowhere a/dangling; ln -P a/dangling dangling-too; chmod 4755 again; chmod 3777 shared; chmod 400 nothing
        touch -d @-1.5 nothing; touch -hd @5000000000.123456789 absolute a; chmod 750 .";
    shell(&scratch, script).succeeds();
    scratch
}

#[test]
fn modes_times_links_and_odd_names_come_back() {
    let scratch = varied_tree();
    for flags in ["", "--smallest", "--expand"] {
        assert!(round_trip(&scratch, flags) < 1_207_000);
        let inode = |name: &str| fs::symlink_metadata(scratch.path(name)).unwrap().ino();
        assert_eq!(inode("copy/again"), inode("copy/a/b/text"));
        assert_eq!(inode("copy/dangling-too"), inode("copy/a/dangling"));
    }
}

#[test]
fn an_empty_tree_and_a_read_only_one_come_back() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("tree")).unwrap();
    round_trip(&scratch, "");
    scratch.write("tree/closed/file", "text");
    shell(&scratch, "chmod -R a-w tree").succeeds();
    round_trip(&scratch, "");
    shell(&scratch, "chmod -R u+w tree copy").succeeds();
}

/// The files are too large for one segment, within which a compressor would find the copy by itself.
#[test]
fn equal_files_are_stored_once_and_come_back_apart() {
    let scratch = Scratch::new();
    let size = 50 << 20;
    scratch.write("tree/a", noise(1, size));
    shell(&scratch, "cd tree; cp a b; chmod 400 a; touch -d @7 b; head -c 5000 a >c; tail -c 5000 a >d").succeeds();
    assert!(round_trip(&scratch, "") < size + 11_000);
}

#[test]
fn both_ends_can_be_pipes() {
    let scratch = varied_tree();
    let outcome = shell(&scratch, "$0 pack tree -o - | tee piped | $0 unpack - -o deep/copy").succeeds();
    assert!(outcome.stderr.starts_with("Packed 10 files (1.2 MB) into 1.2 MB"), "{outcome:?}");
    assert_eq!(describe(&scratch.path("deep/copy")), describe(&scratch.path("tree")));
    shell(&scratch, "$0 pack tree -o /dev/stdout | cmp - piped; $0 list - <piped | grep a/b/text").succeeds();
}

#[test]
fn equal_trees_give_equal_archives() {
    let scratch = varied_tree();
    round_trip(&scratch, "");
    scratch.fatlink("pack copy/ -o second").env("FATLINK_THREADS", "1").succeeds();
    assert!(scratch.read("second") == scratch.read("archive"));
}

#[test]
fn source_date_epoch_is_the_latest_time() {
    let scratch = Scratch::new();
    shell(&scratch, "mkdir one two; touch one/new two/new; touch -d @500 one/old two/old; touch -d @2000 two")
        .succeeds();
    let pack = |tree| scratch.fatlink("pack -o -").arg(tree).env("SOURCE_DATE_EPOCH", "1000").succeeds().stdout_bytes;
    scratch.write("archive", pack("one"));
    assert_eq!(scratch.read("archive"), pack("two"));
    scratch.fatlink("unpack archive -o copy").succeeds();
    assert_eq!(
        ["copy", "copy/new", "copy/old"].map(|name| scratch.path(name).metadata().unwrap().mtime()),
        [1000, 1000, 500]
    );
    scratch.fatlink("pack one -o archive").env("SOURCE_DATE_EPOCH", "noon").fails_with("SOURCE_DATE_EPOCH=noon");
}

#[test]
fn an_archive_within_its_tree_leaves_itself_out() {
    let scratch = Scratch::new();
    scratch.write("tree/file", "text");
    for script in ["$0 pack tree -o tree/self", "$0 pack tree -o tree/self", "$0 pack tree -o - >tree/self"] {
        shell(&scratch, script).succeeds();
        assert!(scratch.fatlink("list tree/self").succeeds().stdout.ends_with("an archive of 1 file (4 B)\n"));
    }
}

#[test]
fn list_shows_each_file() {
    let scratch = varied_tree();
    scratch.fatlink("pack tree -o archive").succeeds();
    let listing = scratch.fatlink("list archive").succeeds().stdout;
    for line in
        ["4755          1000  a/b/text", "symlink  absolute -> /etc", "hardlink  again -> a/b/text", "-dash\\nline"]
    {
        assert!(listing.contains(line), "{line:?} is not in\n{listing}");
    }
    let rows: Vec<Value> = serde_json::from_str(&scratch.fatlink("list --json archive").succeeds().stdout).unwrap();
    assert_eq!(rows.len(), describe(&scratch.path("tree")).len() - 1);
    assert!(rows.iter().any(|row| row["file"] == "a.dense" && row["size"] == 1_200_000 && row["type"] == "file"));
}

#[test]
fn existing_files_are_replaced_only_when_asked() {
    let scratch = Scratch::new();
    ["tree/a", "tree/dir/b", "tree/dir/c"].iter().for_each(|name| drop(scratch.write(name, "new")));
    ["copy/dir/b", "copy/dir/mine"].iter().for_each(|name| drop(scratch.write(name, "old")));
    fs::hard_link(scratch.path("copy/dir/b"), scratch.path("kept")).unwrap();
    scratch.fatlink("pack tree -o archive").succeeds();
    let before = describe(scratch.root());
    scratch.fatlink("unpack archive -o copy").fails_with("'copy/dir/b': already exists; --force");
    assert_eq!(describe(scratch.root()), before);

    scratch.fatlink("unpack archive -o copy --force").succeeds();
    let texts = ["copy/a", "copy/dir/b", "copy/dir/c", "copy/dir/mine", "kept"].map(|name| scratch.read(name));
    assert_eq!(texts, [b"new", b"new", b"new", b"old", b"old"]);

    shell(&scratch, "rm copy/a; mkdir -p copy/a/precious").succeeds();
    scratch.fatlink("unpack archive -o copy --force").fails_with("'copy/a': a directory is in the way");
    scratch.fatlink("unpack archive -o kept").fails_with("'kept': not a directory");
}

#[test]
fn links_in_the_destination_are_not_followed() {
    let scratch = Scratch::new();
    ["tree/dir/file", "tree/top"].iter().for_each(|name| drop(scratch.write(name, "new")));
    scratch.write("outside/file", "old");
    shell(&scratch, "mkdir copy; ln -s ../outside copy/dir; ln -s ../outside/file copy/top").succeeds();
    let before = describe(&scratch.path("outside"));
    scratch.fatlink("pack tree -o archive").succeeds();
    scratch.fatlink("unpack archive -o copy").fails_with("already exists");
    scratch.fatlink("unpack archive -o copy --force").succeeds();
    assert_eq!(describe(&scratch.path("outside")), before);
    assert_eq!(describe(&scratch.path("copy"))[1..], describe(&scratch.path("tree"))[1..]);
}

#[test]
fn what_cannot_be_packed_is_named() {
    let scratch = Scratch::new();
    scratch.write("tree/file", "text");
    scratch.fatlink("pack missing -o archive").fails_with("'missing': No such file");
    scratch.fatlink("pack tree/file -o archive").fails_with("'tree/file': not a directory");
    let _socket = std::os::unix::net::UnixListener::bind(scratch.path("tree/socket")).unwrap();
    scratch.fatlink("pack tree -o archive").fails_with("'tree/socket': an archive cannot hold a socket");
    assert!(!scratch.path("archive").exists());
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn any_tree_comes_back(
        files in prop::collection::btree_map("([ab. -]x?/){0,3}[a-c!é]{1,2}f", prop::collection::vec(any::<u8>(), 0..300), 1..12),
        smallest: bool,
    ) {
        let scratch = Scratch::new();
        files.iter().for_each(|(name, content)| drop(scratch.write(format!("tree/{name}"), content)));
        round_trip(&scratch, if smallest { "--smallest" } else { "" });
    }
}
