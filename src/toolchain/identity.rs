//! Telling fatlink from the real tools, whatever name it goes by.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::io::Input;
use crate::sys;

/// Every release of fatlink holds these bytes, by which another knows a copy of it.
static SIGNATURE: &[u8] = b"\0This program is fatlink, whatever its name.\0";

/// The file that this process runs, with links resolved.
pub fn own_path() -> Result<PathBuf> {
    sys::process::own_program().context("cannot tell where fatlink itself is")
}

/// Whether `path` is this program, or a link to any fatlink, even one that has since been removed.
pub fn is_fatlink(path: &Path) -> bool {
    let identity = |path: &Path| sys::files::metadata(path).as_ref().map(sys::files::identity).ok();
    fs::read_link(path).is_ok_and(|target| target.ends_with("fatlink"))
        || identity(path).is_some_and(|file| own_path().ok().and_then(|own| identity(&own)) == Some(file))
}

/// Whether `path` leads to a copy of some release of fatlink. This reads the whole of any other program.
pub fn is_copy_of_fatlink(path: &Path) -> Result<bool> {
    Ok(path.is_file() && memchr::memmem::find(&Input::open(path)?, std::hint::black_box(SIGNATURE)).is_some())
}
