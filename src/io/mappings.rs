//! Mapped input files, and the list of them that lets a bare address be traced to its file.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::Mmap;

use super::quoted;
use super::stamp::CHANGED;

/// By start address: the end address and the file's quoted name.
type Register = BTreeMap<usize, (usize, String)>;

static MAPPINGS: Mutex<Register> = Mutex::new(BTreeMap::new());

fn register() -> MutexGuard<'static, Register> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn file_at(register: &Register, address: usize) -> Option<&str> {
    let (_, (end, name)) = register.range(..=address).next_back()?;
    (address < *end).then_some(name)
}

pub(super) struct Mapping(Mmap);

impl Mapping {
    pub(super) fn new(file: &File, path: &Path) -> io::Result<Self> {
        // SAFETY: another process can change the file under us. Readers check every offset where they
        // use it, `Input::ensure_unchanged` discards the result, and `on_bus_error` handles truncation.
        let map = unsafe { Mmap::map(file)? };
        let range = map.as_ptr_range();
        register().insert(range.start.addr(), (range.end.addr(), quoted(path)));
        Ok(Self(map))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        register().remove(&self.0.as_ptr().addr());
    }
}

/// Stops counting `bytes` against our memory if they lie in a mapped input, and does nothing otherwise.
/// They stay readable.
pub fn release(bytes: &[u8]) {
    if bytes.len() < 64 << 10 || file_at(&register(), bytes.as_ptr().addr()).is_none() {
        return;
    }
    let slack = bytes.as_ptr().addr() % rustix::param::page_size();
    // SAFETY: the pages lie in a shared, read-only file mapping that `bytes` keeps alive, so the
    // kernel brings the same content back on the next read.
    unsafe {
        let start = bytes.as_ptr().wrapping_sub(slack).cast_mut().cast();
        libc::madvise(start, bytes.len() + slack, libc::MADV_DONTNEED);
    }
}

/// Reading past the end of a file that has shrunk raises SIGBUS; this names the file instead.
pub(super) extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`. The interrupted thread was reading a mapping, which
    // nothing does while it holds the register, and the calls below are async-signal-safe.
    unsafe {
        if let Some(name) = file_at(&register(), (*info).si_addr().addr()) {
            for part in ["fatlink: error: ", name, ": ", CHANGED, "\n"] {
                libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len());
            }
            libc::_exit(1);
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
