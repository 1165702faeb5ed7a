//! Alternate data streams, such as the one that marks a file as downloaded.
//!
//! A stream is opened like a file, by its file's path followed by `:NAME:$DATA`.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::os::windows::io::AsRawHandle;
use std::path::Path;

use windows_sys::Win32::Foundation::{
    ERROR_HANDLE_EOF, ERROR_INVALID_FUNCTION, ERROR_INVALID_PARAMETER, ERROR_NOT_SUPPORTED, INVALID_HANDLE_VALUE,
};
use windows_sys::Win32::Storage::FileSystem::{
    FindClose, FindFirstStreamW, FindNextStreamW, FindStreamInfoStandard, GetFinalPathNameByHandleW, VOLUME_NAME_DOS,
    WIN32_FIND_STREAM_DATA,
};

use super::call::{MAX_PATH_LENGTH, has_code};
use super::files::canonicalize;

/// The stream with no name is the file's content.
const CONTENT: &str = "::$DATA";
/// The first of these ends a list of streams, and the others come from file systems that have none.
const NO_MORE_STREAMS: [u32; 4] =
    [ERROR_HANDLE_EOF, ERROR_INVALID_PARAMETER, ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED];

pub fn copy_streams(from: &Path, to: &File) -> io::Result<()> {
    // A canonical path may be of any length, and a name of one letter in it is not taken for a drive.
    let from = canonicalize(from)?.into_os_string();
    for name in stream_names(&from)?.into_iter().filter(|name| name != CONTENT) {
        let [old, new] =
            [from.clone(), path_of(to)?].map(|file| OsString::from_iter([&file, &name].map(|part| &**part)));
        io::copy(&mut File::open(old)?, &mut File::create(new)?)?;
    }
    Ok(())
}

fn stream_names(path: &OsString) -> io::Result<Vec<OsString>> {
    let path = Vec::from_iter(path.encode_wide().chain([0]));
    let (mut names, mut stream) = (Vec::new(), WIN32_FIND_STREAM_DATA::default());
    // SAFETY: the path ends with a zero, and the buffer has the type that this level of information fills.
    let search = unsafe { FindFirstStreamW(path.as_ptr(), FindStreamInfoStandard, (&raw mut stream).cast(), 0) };
    let mut is_found = search != INVALID_HANDLE_VALUE;
    while is_found {
        names.push(OsString::from_wide(stream.cStreamName.split(|&unit| unit == 0).next().unwrap_or_default()));
        // SAFETY: the search is open, and the buffer is the same.
        is_found = unsafe { FindNextStreamW(search, (&raw mut stream).cast()) } != 0;
    }
    let end = io::Error::last_os_error();
    if search != INVALID_HANDLE_VALUE {
        // SAFETY: the search is open, and is not used again.
        unsafe { FindClose(search) };
    }
    if NO_MORE_STREAMS.iter().any(|&code| has_code(&end, code)) { Ok(names) } else { Err(end) }
}

fn path_of(file: &File) -> io::Result<OsString> {
    let mut path = vec![0; MAX_PATH_LENGTH];
    // SAFETY: the handle is open, and the pointer and the length are those of `path`.
    let len = unsafe {
        GetFinalPathNameByHandleW(file.as_raw_handle(), path.as_mut_ptr(), path.len() as u32, VOLUME_NAME_DOS)
    };
    path.get(..len as usize).filter(|_| len > 0).map(OsString::from_wide).ok_or_else(io::Error::last_os_error)
}
