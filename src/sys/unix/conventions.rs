//! How things are named, and where they usually are.

use std::env;
use std::path::{Path, PathBuf};

/// What stands between the entries of a variable such as `PATH`.
pub const LIST_SEPARATOR: &str = ":";

/// The variables that name a ROCm installation, and the place of one that none names.
pub const ROCM_VARIABLES: &[&str] = &["ROCM_PATH"];
pub const DEFAULT_ROCM: Option<&str> = Some("/opt/rocm");

/// Where else temporary files may go.
pub const SPARE_TEMPORARY_DIRECTORIES: &[&str] = &["/tmp", "/var/tmp", "/dev/shm"];

/// Every command may have this many bytes of arguments.
pub const LONGEST_COMMAND_LINE: usize = 128 << 10;

/// Whether LLVM's tools read response files by the rules of Windows.
pub const HAS_WINDOWS_QUOTING: bool = false;

pub fn is_null_device(path: &Path) -> bool {
    path == Path::new("/dev/null")
}

pub fn cache_directory() -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME").filter(|home| home.is_dir())?.join(".cache")))
}
