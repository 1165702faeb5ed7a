//! The name and the arguments that this process was given.

use std::ffi::OsString;
use std::path::PathBuf;

/// How we were started.
pub struct Call {
    /// `argv[0]`: the path of a shim's link, or of fatlink itself.
    pub program: PathBuf,
    /// The arguments, without the `bundler` or `ld` of `fatlink bundler` and `fatlink ld`.
    pub args: Vec<OsString>,
}

impl Call {
    /// The last part of the program's path.
    pub fn name(&self) -> String {
        self.program.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}
