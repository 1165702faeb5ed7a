//! File formats: bytes in, bytes out. Nothing here knows of flags, paths on disk or the terminal.

pub mod archive;
pub mod bitcode;
pub mod bundle;
pub mod compressed;
pub mod entry_id;
pub mod gpu;
pub mod host;
pub mod kernel;
pub mod response_file;
pub mod runtime;

/// The `len` bytes at `offset`, or `None` where a file claims more than it has.
pub fn span(data: &[u8], offset: u64, len: u64) -> Option<&[u8]> {
    let rest = data.get(usize::try_from(offset).ok()?..)?;
    rest.get(..usize::try_from(len).ok()?)
}
