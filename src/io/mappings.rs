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

/// Fewer bytes than this are not worth a system call.
const LEAST_RELEASED: usize = 64 << 10;
/// The kernel maps the neighbours of a page that is read, even released ones. So every so often all are released.
const RELEASES_PER_SWEEP: u32 = 256;

struct MappedFile {
    end: usize,
    quoted_name: String,
    releases: u32,
}

/// By start address.
type Register = BTreeMap<usize, MappedFile>;

static MAPPINGS: Mutex<Register> = Mutex::new(BTreeMap::new());

fn register() -> MutexGuard<'static, Register> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn file_at(register: &mut Register, address: usize) -> Option<(usize, &mut MappedFile)> {
    let (&start, file) = register.range_mut(..=address).next_back()?;
    (address < file.end).then_some((start, file))
}

pub(super) struct Mapping(Mmap);

impl Mapping {
    pub(super) fn new(file: &File, path: &Path) -> io::Result<Self> {
        // SAFETY: another process can change the file under us. Readers check every offset where they
        // use it, `Input::ensure_unchanged` discards the result, and `on_bus_error` handles truncation.
        let map = unsafe { Mmap::map(file)? };
        let range = map.as_ptr_range();
        let entry = MappedFile { end: range.end.addr(), quoted_name: quoted(path), releases: 0 };
        register().insert(range.start.addr(), entry);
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
    let address = bytes.as_ptr().addr();
    let range = {
        let mut register = register();
        let Some((start, file)) = file_at(&mut register, address).filter(|_| !bytes.is_empty()) else { return };
        file.releases = (file.releases + 1) % RELEASES_PER_SWEEP;
        match (file.releases, bytes.len()) {
            (0, _) => start..file.end,
            (_, LEAST_RELEASED..) => address - address % rustix::param::page_size()..address + bytes.len(),
            _ => return,
        }
    };
    // SAFETY: the pages lie in a shared, read-only file mapping that `bytes` keeps alive, so the
    // kernel brings the same content back on the next read.
    unsafe { libc::madvise(bytes.as_ptr().with_addr(range.start).cast_mut().cast(), range.len(), libc::MADV_DONTNEED) };
}

/// Reading past the end of a file that has shrunk raises SIGBUS; this names the file instead.
pub(super) extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`. The interrupted thread was reading a mapping, which
    // nothing does while it holds the register, and the calls below are async-signal-safe.
    unsafe {
        if let Some((_, file)) = file_at(&mut register(), (*info).si_addr().addr()) {
            for part in ["fatlink: error: ", &file.quoted_name, ": ", CHANGED, "\n"] {
                libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len());
            }
            libc::_exit(1);
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
