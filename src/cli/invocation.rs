//! The name and the arguments that this process was given.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::sys::conventions::program_name;

/// How we were started.
pub struct Invocation {
    /// `argv[0]`: the path of a shim's link, or of fatlink itself.
    pub program: PathBuf,
    /// The arguments, without the `bundler` or `ld` of `fatlink bundler` and `fatlink ld`.
    pub args: Vec<OsString>,
}

impl Invocation {
    /// The name that we were called by.
    pub fn name(&self) -> String {
        program_name(&self.program)
    }
}
