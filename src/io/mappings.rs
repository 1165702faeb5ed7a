//! Mapped input files, and the lists of them that let a bare address be traced to its file.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::{io, iter, ptr};

use memmap2::Mmap;

use super::error::quoted;
use crate::base::threads::lock;
use crate::sys;

/// Fewer bytes than this are not worth a system call.
const MIN_RELEASED: usize = 64 << 10;
/// The kernel maps the neighbours of a page that is read, even released ones. So every so often all are released.
const RELEASES_PER_SWEEP: u32 = 256;

struct Register {
    /// The key is the address at which a mapping starts.
    files: BTreeMap<usize, MappedFile>,
    free_slots: Vec<&'static Slot>,
    /// This is the empty link at the end of the list of slots.
    next_slot: &'static OnceLock<&'static Slot>,
}

struct MappedFile {
    end: usize,
    releases: u32,
    quoted_name: Arc<str>,
}

/// A signal handler cannot lock the register, so it finds a file's name in a list of these, which only ever grows.
#[derive(Default)]
struct Slot {
    label: AtomicPtr<Label>,
    next: OnceLock<&'static Slot>,
}

struct Label {
    addresses: Range<usize>,
    quoted_name: Arc<str>,
}

static FIRST_SLOT: OnceLock<&'static Slot> = OnceLock::new();
/// Once this is set, no label is freed.
static ARE_LABELS_READ: AtomicBool = AtomicBool::new(false);
static REGISTER: Mutex<Register> =
    Mutex::new(Register { files: BTreeMap::new(), free_slots: Vec::new(), next_slot: &FIRST_SLOT });

fn register() -> MutexGuard<'static, Register> {
    lock(&REGISTER)
}

impl Register {
    fn take_slot(&mut self) -> &'static Slot {
        self.free_slots.pop().unwrap_or_else(|| {
            let slot = *self.next_slot.get_or_init(|| Box::leak(Box::default()));
            self.next_slot = &slot.next;
            slot
        })
    }
}

pub(super) struct Mapping {
    /// It comes first, so that it is dropped before its addresses can be used again.
    _registration: Registration,
    map: Mmap,
}

impl Mapping {
    pub(super) fn new(file: &File, path: &Path) -> io::Result<Self> {
        // SAFETY: another process can change the file under us. Readers check every offset where they
        // use it, `Input::ensure_unchanged` discards the result, and `report_faults` handles truncation.
        let map = unsafe { Mmap::map(file)? };
        Ok(Self { _registration: Registration::new(&map, quoted(path).into()), map })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.map
    }
}

/// Keeps a stretch of a mapped file in the register.
pub(super) struct Registration {
    start: usize,
    slot: &'static Slot,
}

impl Registration {
    pub(super) fn new(mapped: &[u8], quoted_name: Arc<str>) -> Self {
        let (start, end) = (mapped.as_ptr().addr(), mapped.as_ptr_range().end.addr());
        let label = Box::new(Label { addresses: start..end, quoted_name: quoted_name.clone() });
        let mut register = register();
        register.files.insert(start, MappedFile { end, releases: 0, quoted_name });
        let slot = register.take_slot();
        slot.label.store(Box::into_raw(label), SeqCst);
        Self { start, slot }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let label = self.slot.label.swap(ptr::null_mut(), SeqCst);
        if !ARE_LABELS_READ.load(SeqCst) {
            // SAFETY: the label is the box from `new`, and a reader that starts from now on finds the slot empty.
            drop(unsafe { Box::from_raw(label) });
        }
        let mut register = register();
        register.files.remove(&self.start);
        register.free_slots.push(self.slot);
    }
}

/// Gives the quoted name of the mapped input in which `bytes` lie, if they lie in one.
pub(super) fn name_of_file_with(bytes: &[u8]) -> Option<Arc<str>> {
    let register = register();
    let (_, file) = register.files.range(..=bytes.as_ptr().addr()).next_back()?;
    (bytes.as_ptr_range().end.addr() <= file.end).then(|| file.quoted_name.clone())
}

/// Stops counting `bytes` against our memory as far as they lie in the mapped input in which they start, if any.
/// They stay readable.
pub(super) fn release(bytes: &[u8]) {
    let address = bytes.as_ptr().addr();
    let range = {
        let mut register = register();
        let file = register.files.range_mut(..=address).next_back();
        let Some((&start, file)) = file.filter(|(_, file)| address < file.end && !bytes.is_empty()) else { return };
        file.releases = (file.releases + 1) % RELEASES_PER_SWEEP;
        match (file.releases, bytes.len()) {
            (0, _) => start..file.end,
            // Contiguous content goes on past a mapping, with copied pages whose bytes a release would lose.
            (_, MIN_RELEASED..) => address..file.end.min(address + bytes.len()),
            _ => return,
        }
    };
    // SAFETY: the pages lie in a shared, read-only file mapping that `bytes` keeps alive.
    unsafe { sys::memory::drop_mapped_pages(bytes.as_ptr().with_addr(range.start), range.len()) };
}

/// The quoted name of the file that is mapped at `address`. This takes no lock, so a signal handler may call it.
pub(super) fn name_of_file_at(address: usize) -> Option<&'static str> {
    ARE_LABELS_READ.store(true, SeqCst);
    let slots = iter::successors(FIRST_SLOT.get(), |slot| slot.next.get());
    // SAFETY: a label that is still in its slot after the store above is never freed or changed.
    let mut labels = slots.filter_map(|slot| unsafe { slot.label.load(SeqCst).as_ref() });
    labels.find(|label| label.addresses.contains(&address)).map(|label| &*label.quoted_name)
}
