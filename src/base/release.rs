//! Telling a mapped input that some of its bytes will not be read again soon.
//!
//! Parsers work on plain slices, so each mapping lists itself here by address. This module only forwards a hint to the
//! mapping, which alone can drop pages, and only its own. A wrong or missing entry therefore costs memory, never data.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::threads::lock;

/// Fewer bytes than this are not worth a system call.
const MIN_RELEASED: usize = 64 << 10;
/// The kernel maps the neighbours of a page that is read, even released ones. So every so often all are released.
const RELEASES_PER_SWEEP: u32 = 256;

/// Bytes that need not stay in memory, because the next read brings them back.
pub trait Releasable: Send + Sync {
    fn bytes(&self) -> &[u8];

    /// Stops counting this range of [`Self::bytes`] against the process. They keep their values.
    fn release(&self, range: Range<usize>);
}

struct Entry {
    pages: Arc<dyn Releasable>,
    releases: u32,
}

/// The key is the address of the first byte.
static ENTRIES: Mutex<BTreeMap<usize, Entry>> = Mutex::new(BTreeMap::new());

/// While this lives, [`release`] reaches the pages that it was made from.
pub struct ReleaseSubscription(usize);

impl ReleaseSubscription {
    pub fn new(pages: Arc<dyn Releasable>) -> Self {
        let start = pages.bytes().as_ptr().addr();
        lock(&ENTRIES).insert(start, Entry { pages, releases: 0 });
        Self(start)
    }
}

impl Drop for ReleaseSubscription {
    fn drop(&mut self) {
        // The entry is dropped after the lock, since unmapping is slow.
        let _entry = lock(&ENTRIES).remove(&self.0);
    }
}

/// Stops counting `bytes` against our memory, as far as they lie in mapped inputs. They stay readable.
pub fn release(bytes: &[u8]) {
    let (start, end) = (bytes.as_ptr().addr(), bytes.as_ptr_range().end.addr());
    let mut due = Vec::new();
    for (&base, entry) in lock(&ENTRIES).range_mut(..end).rev() {
        let size = entry.pages.bytes().len();
        let overlap = start.saturating_sub(base)..size.min(end - base);
        if overlap.is_empty() {
            break;
        }
        entry.releases = (entry.releases + 1) % RELEASES_PER_SWEEP;
        if entry.releases == 0 || overlap.len() >= MIN_RELEASED {
            due.push((entry.pages.clone(), if entry.releases == 0 { 0..size } else { overlap }));
        }
    }
    due.into_iter().for_each(|(pages, range)| pages.release(range));
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Recorder(&'static [u8], Mutex<Vec<Range<usize>>>);

    impl Releasable for Recorder {
        fn bytes(&self) -> &[u8] {
            self.0
        }

        fn release(&self, range: Range<usize>) {
            lock(&self.1).push(range);
        }
    }

    #[test]
    fn each_mapping_is_told_of_its_own_share_only() {
        const UNIT: usize = MIN_RELEASED;
        let memory: &[u8] = vec![0; 8 * UNIT].leak();
        let recorders = [1, 5].map(|unit| Arc::new(Recorder(&memory[unit * UNIT..][..2 * UNIT], Mutex::default())));
        let subscriptions = recorders.clone().map(|recorder| ReleaseSubscription::new(recorder));
        for units in [0..1, 3..5, 7..8, 2..2, 2..6, 0..8] {
            release(&memory[units.start * UNIT..units.end * UNIT]);
        }
        drop(subscriptions);
        release(memory);
        assert_eq!(*lock(&recorders[0].1), [UNIT..2 * UNIT, 0..2 * UNIT]);
        assert_eq!(*lock(&recorders[1].1), [0..UNIT, 0..2 * UNIT]);
    }
}
