//! Windows cannot load a library into every process of a build.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitStatus;

pub const LIBRARY: Option<&[u8]> = None;

pub fn ensure_may_load(_: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

pub fn share(_: &Path, _mode: u32) -> io::Result<()> {
    Ok(())
}

pub fn is_hidden_from_build(_: &Path) -> bool {
    false
}

pub fn is_own_directory(_: &Path) -> bool {
    false
}

pub fn preloads_in_use(_since: i64) -> io::Result<Vec<Vec<u8>>> {
    Err(ErrorKind::Unsupported.into())
}

pub fn run(_configuration: Vec<u8>, _command: &[OsString], _environment: &[OsString]) -> io::Result<ExitStatus> {
    Err(ErrorKind::Unsupported.into())
}
