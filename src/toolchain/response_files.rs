//! Reading the `@file` arguments of a command line from disk.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::formats::response_file::{self, Quoting};
use crate::io::{AtPath, quoted};
use crate::sys::conventions::HAS_WINDOWS_QUOTING;
use crate::sys::files;
use crate::sys::text::{from_bytes, strip_prefix, to_bytes};

/// The quoting of the tools on this system.
pub const QUOTING: Quoting = if HAS_WINDOWS_QUOTING { Quoting::Windows } else { Quoting::Gnu };

const MAX_NESTING: usize = 64;
/// This counts all files together, so that files which each name another twice cannot go on for ever.
const MAX_FILES: usize = 100_000;

/// Replaces each `@file` by the arguments in it. One that does not exist stays as it is.
pub fn expand(args: &[OsString]) -> Result<Vec<OsString>> {
    let mut expansion = ExpandedArguments { args: Vec::with_capacity(args.len()), files_read: 0 };
    args.iter().try_for_each(|arg| expansion.push(arg.clone(), 0))?;
    Ok(expansion.args)
}

/// The arguments in a response file's bytes.
pub fn split(text: &[u8], quoting: Quoting) -> Result<Vec<OsString>> {
    Ok(response_file::split(text, quoting)?.iter().map(|arg| from_bytes(arg).into_owned()).collect())
}

/// The bytes of a response file for the tools on this system.
pub fn join(args: &[impl AsRef<OsStr>]) -> Vec<u8> {
    response_file::join(args.iter().map(to_bytes), QUOTING)
}

/// The `@file` that names a response file.
pub fn argument(path: &Path) -> OsString {
    ["@".as_ref(), path.as_os_str()].join(OsStr::new(""))
}

/// Arguments that can be read again, by us or by the real tool: `given`, unless expanding it has emptied a pipe.
pub fn repeatable<'a>(given: &'a [OsString], expanded: &'a [OsString]) -> &'a [OsString] {
    if given.iter().any(|arg| is_pipe(arg)) { expanded } else { given }
}

/// Whether `arg` names a response file that can be read only once, as `@<(...)` does.
pub(super) fn is_pipe(arg: &OsStr) -> bool {
    strip_prefix(arg, "@").is_some_and(|name| files::metadata(name).is_ok_and(|file| !file.is_file()))
}

struct ExpandedArguments {
    args: Vec<OsString>,
    files_read: usize,
}

impl ExpandedArguments {
    fn push(&mut self, arg: OsString, depth: usize) -> Result<()> {
        if let Some(name) = strip_prefix(&arg, "@") {
            let path = Path::new(name);
            match std::fs::read(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                text => return self.push_file(path, &text.at(path)?, depth),
            }
        }
        self.args.push(arg);
        Ok(())
    }

    fn push_file(&mut self, path: &Path, text: &[u8], depth: usize) -> Result<()> {
        self.files_read += 1;
        ensure!(depth < MAX_NESTING, "recursive expansion of: {}", quoted(path));
        ensure!(self.files_read <= MAX_FILES, "{}: more than {MAX_FILES} response files", quoted(path));
        split(text, QUOTING).at(path)?.into_iter().try_for_each(|arg| self.push(arg, depth + 1))
    }
}
