//! Turns the objects, directories and `@lists` that a user names into object paths.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use crate::formats::response_file;
use crate::io::{AtPath, Input, quoted};
use crate::sys::text::{path_from_bytes, strip_prefix, to_bytes};
use crate::toolchain::response_files;

/// The paths keep the order given. A directory gives the `*.o` files below it, sorted by name.
pub fn object_paths(arguments: &[OsString]) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for argument in arguments {
        match strip_prefix(argument, "@") {
            Some(list) => add_list(Path::new(list), &mut paths)?,
            None => add(argument.into(), &mut paths)?,
        }
    }
    Ok(paths)
}

/// A line that names a file is that file, so `find` can write the list whatever the paths hold.
/// Any other line is read as in a linker's response file.
fn add_list(list: &Path, paths: &mut Vec<PathBuf>) -> Result<()> {
    let before = paths.len();
    let text = response_file::without_byte_order_mark(&Input::open_or_stdin(list)?).at(list)?;
    for line in text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        let whole = path_from_bytes(line);
        let is_one_plain_word = || !line.iter().any(|byte| b" \t\r\"'\\@".contains(byte));
        if !line.is_empty() && (is_one_plain_word() || whole.exists()) {
            add(whole, paths)?;
        } else {
            let args = response_files::expand(&response_files::split(line, response_files::QUOTING).at(list)?)?;
            args.into_iter().try_for_each(|arg| add(arg.into(), paths))?;
        }
    }
    ensure!(paths.len() > before, "{}: the list is empty", quoted(list));
    Ok(())
}

fn is_named_like_object(path: &Path) -> bool {
    to_bytes(path).ends_with(b".o")
}

fn add(path: PathBuf, paths: &mut Vec<PathBuf>) -> Result<()> {
    // Asking the file system about each of a long list's objects would hold up every thread.
    if is_named_like_object(&path) || !path.is_dir() {
        paths.push(path);
        return Ok(());
    }
    let before = paths.len();
    for entry in WalkDir::new(&path).follow_links(true) {
        let entry = entry.at(&path)?;
        if !entry.file_type().is_dir() && is_named_like_object(entry.path()) {
            paths.push(entry.into_path());
        }
    }
    ensure!(paths.len() > before, "{}: there is no *.o file in this directory", quoted(&path));
    paths[before..].sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(())
}
