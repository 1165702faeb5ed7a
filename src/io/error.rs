//! File errors in LLVM's form, `'PATH': cause`, which build scripts match on.

use std::fmt;
use std::io;
use std::path::Path;

/// A path as messages show it, on one line whatever it holds.
pub fn quoted(path: &Path) -> String {
    format!("'{}'", path.display()).replace('\n', "\\n")
}

/// Names the file in an error.
pub trait AtPath<T> {
    fn at(self, path: &Path) -> anyhow::Result<T>;
}

impl<T, E: Into<anyhow::Error>> AtPath<T> for Result<T, E> {
    fn at(self, path: &Path) -> anyhow::Result<T> {
        self.map_err(|error| match error.into() {
            error if error.chain().any(names_its_file) => error,
            error if error.chain().count() > 1 => error.context(quoted(path)),
            error => match error.downcast::<io::Error>() {
                Ok(error) => at_path(error, path).into(),
                Err(error) => error.context(quoted(path)),
            },
        })
    }
}

fn names_its_file(error: &(dyn std::error::Error + 'static)) -> bool {
    let inner = error.downcast_ref().and_then(io::Error::get_ref);
    inner.is_some_and(|inner| inner.is::<FileError>())
}

/// The same kind of error, with the file in its message.
pub(super) fn at_path(error: io::Error, path: &Path) -> io::Error {
    let cause = match error.raw_os_error() {
        // The kernel met a mapped page that is no longer there.
        Some(libc::EFAULT) => "an input file changed while it was read".to_owned(),
        Some(code) => error.to_string().replace(&format!(" (os error {code})"), ""),
        None => error.to_string(),
    };
    io::Error::new(error.kind(), FileError(format!("{}: {cause}", quoted(path))))
}

#[derive(Debug)]
struct FileError(String);

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for FileError {}
