//! Archives that are truncated, damaged, too new, or written by something else.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::support::{Run, Scratch, project};

const HEADER: &[u8] = b"\x89fatlink\r\n\x1a\n\x01\0\0\0";
const LAYOUT: u8 = 0;
const PLAIN: u8 = 1;
const TEXT: u8 = 9;

/// The start of an index entry for each kind, after its depth.
const DIRECTORY: &[u8] = &[0];
const EMPTY_FILE: &[u8] = &[1, 0];
const SYMLINK: &[u8] = &[2];

fn number(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    [bytes, vec![value as u8]].concat()
}

/// Written from `docs/archives.md`, with segments that are stored as they are.
fn block(content: &[u8], streams: &[(u8, &[u8])]) -> Vec<u8> {
    let segment = |&(stream, bytes): &(u8, &[u8])| {
        let size = number(bytes.len() as u64);
        [&[stream, 0][..], &size, &size, bytes].concat()
    };
    xxh3_64(content).to_le_bytes().into_iter().chain(streams.iter().flat_map(segment)).collect()
}

/// The root is added. `names` are separated by spaces.
fn index(entries: &[(u8, &[u8])], names: &str) -> Vec<u8> {
    let rows = [&[(0, DIRECTORY)], entries].concat();
    let row = |&(depth, kind): &(u8, &[u8])| [&[depth], kind, &number(0o755), &[0, 0]].concat();
    let layout: Vec<u8> = number(rows.len() as u64).into_iter().chain(rows.iter().flat_map(row)).collect();
    block(b"", &[(LAYOUT, &layout), (TEXT, format!(" {names} ").replace(' ', "\0").as_bytes())])
}

fn archive(blocks: &[&[u8]]) -> Vec<u8> {
    let (mut bytes, mut checksum) = (HEADER.to_vec(), 1);
    for payload in [blocks, &[&[]]].concat() {
        checksum = xxh3_64_with_seed(payload, checksum);
        bytes.extend([&(payload.len() as u32).to_le_bytes(), payload, &checksum.to_le_bytes()].concat());
    }
    bytes
}

fn content(bytes: &[u8]) -> Vec<u8> {
    block(bytes, &[(LAYOUT, &[0, bytes.len() as u8]), (PLAIN, bytes)])
}

#[track_caller]
fn assert_refused(bytes: &[u8], message: &str) {
    let scratch = Scratch::new();
    scratch.write("archive", bytes);
    let outcome = scratch.fatlink("unpack archive -o new/copy").fails_with(message);
    assert!(
        outcome.stderr.starts_with("fatlink: error: 'archive': ") && outcome.stderr.lines().count() == 1,
        "{outcome:?}"
    );
    assert_eq!(scratch.names(), ["archive"]);
}

fn released() -> Vec<u8> {
    std::fs::read(project("tests/archives/v1-default.fatlink")).unwrap()
}

#[test]
fn an_archive_written_from_the_documentation_opens() {
    let scratch = Scratch::new();
    let index = index(&[(1, DIRECTORY), (2, &[1, 5])], "dir file");
    scratch.write("archive", archive(&[&index, &content(b"he"), &content(b"llo")]));
    scratch.fatlink("unpack archive -o copy").succeeds();
    assert_eq!(scratch.read("copy/dir/file"), b"hello");
}

#[test]
fn each_kind_of_damage_has_its_message_and_leaves_nothing() {
    let sound = released();
    let changed = |place: usize| [&sound[..place], &[sound[place] ^ 2], &sound[place + 1..]].concat();
    for size in [5, 14, 100, sound.len() / 2, sound.len() - 12, sound.len() - 1] {
        assert_refused(&sound[..size], "the archive is truncated");
    }
    assert_refused(&changed(sound.len() / 2), "a checksum does not match");
    assert_refused(&changed(12), "format version 3 and this fatlink reads 1 and 2: it needs a newer fatlink");
    assert_refused(&[&sound[..], b"x"].concat(), "more bytes follow its end");
    assert_refused(b"", "it is empty");
    assert_refused(b"7z\xbc\xaf\x27\x1c", "not a fatlink archive");
}

#[test]
fn no_name_or_link_leads_out_of_the_tree() {
    for name in ["..", ".", "../escaped", "/escaped", "a/b", ""] {
        assert_refused(&archive(&[&index(&[(1, EMPTY_FILE)], name)]), "is not the name of a file");
    }
    assert_refused(&archive(&[&index(&[(1, SYMLINK), (2, EMPTY_FILE)], "link .. escaped")]), "is not a directory");
    assert_refused(&archive(&[&index(&[(1, SYMLINK), (1, DIRECTORY)], "link .. link")]), "repeated or out of order");
    assert_refused(&archive(&[&index(&[(0, DIRECTORY)], "other")]), "more than one root");
    for original in [0, 1, 9] {
        assert_refused(&archive(&[&index(&[(1, &[3, original])], "link")]), "has no valid target");
    }
}

#[test]
fn content_must_fit_the_files() {
    let index = index(&[(1, &[1, 5])], "file");
    assert_refused(&archive(&[&index]), "does not fit its files");
    assert_refused(&archive(&[&index, &content(b"hell")]), "does not fit its files");
    assert_refused(&archive(&[&index, &content(b"hello!")]), "does not fit its files");
    assert_refused(&archive(&[&index, &block(b"jello", &[(LAYOUT, &[0, 5]), (PLAIN, b"hello")])]), "checksum");
}

#[test]
fn a_copy_must_be_of_an_earlier_file_of_its_size() {
    let index = index(&[(1, &[1, 2]), (1, &[1, 5]), (1, SYMLINK), (1, &[1, 5]), (1, &[1, 5])], "a b c ../outside d e");
    let copy = |original| block(b"", &[(LAYOUT, &[4, original])]);
    for original in [0, 1, 3, 4, 5, 6] {
        assert_refused(&archive(&[&index, &content(b"hihello"), &copy(original), &copy(2)]), "does not fit its files");
    }
    assert_refused(&archive(&[&index, &content(b"hihelloh"), &copy(2), &copy(2)]), "does not fit its files");
    let scratch = Scratch::new();
    scratch.write("archive", archive(&[&index, &content(b"hihello"), &copy(2), &copy(4)]));
    scratch.fatlink("unpack archive -o copy").succeeds();
    assert_eq!(scratch.read("copy/e"), b"hello");
}

#[test]
fn limits_are_checked_before_memory_is_taken() {
    let (huge, index) = (number(1 << 40), index(&[(1, &[1, 5])], "file"));
    assert_refused(&[HEADER, &[0xff; 4]].concat(), "past the limit");
    assert_refused(&archive(&[&block(b"", &[(LAYOUT, &huge)])]), "files, and the limit is 2000000");
    assert_refused(
        &archive(&[&[&[0; 8][..], &[PLAIN, 2], &huge, &[0]].concat()]),
        "bytes in a segment, and the limit is",
    );
    assert_refused(
        &archive(&[&index, &block(b"", &[(LAYOUT, &[&[2], &huge[..]].concat())])]),
        "bytes in a piece, and the limit is",
    );
}

#[test]
fn a_program_never_comes_to_run_as_somebody_else() {
    let scratch = Scratch::new();
    let stranger = number(4_000_000_000);
    let layout =
        [&[2, 0, 0][..], &number(0o755), &[0, 0, 1, 1, 0], &number(0o6755), &stranger, &stranger, &[0, 0]].concat();
    scratch.write("archive", archive(&[&block(b"", &[(LAYOUT, &layout), (TEXT, b"\0program\0")])]));
    assert_eq!(
        super::shell(&scratch, "$0 unpack archive -o copy >/dev/null; stat -c %a copy/program").succeeds().stdout,
        "755\n"
    );
}
