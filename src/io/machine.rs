//! Lets `base`, which makes no system calls, use the machine's cores and give advice about pages.

use std::num::NonZeroUsize;

use super::mappings;
use crate::base::memory::{self, Pages};
use crate::base::threads::{self, Grant};
use crate::sys;

/// Work gets as many threads as the machine, `most_threads` and make's free job slots allow.
///
/// Call this before any file is opened: make names its jobserver by descriptor numbers, which may be stale.
pub fn lend(most_threads: Option<NonZeroUsize>) {
    let (prefer_huge, populate) = (sys::memory::prefer_huge_pages, sys::memory::populate);
    memory::use_pages(Pages { release: mappings::release, prefer_huge, populate });

    // SAFETY: no file of ours is open yet, so the descriptors are make's or are not open at all.
    let jobserver = unsafe { jobserver::Client::from_env_ext(true) }.client.ok();
    threads::allow(move |wanted| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let most = wanted.min(cores).min(most_threads.map_or(usize::MAX, usize::from));
        let Some(jobserver) = &jobserver else { return Grant { threads: most, permits: Box::new(()) } };
        // We were started in one slot, and take only those that are free now.
        let slots = Vec::from_iter((1..most).map_while(|_| jobserver.try_acquire().ok().flatten()));
        Grant { threads: slots.len() + 1, permits: Box::new(slots) }
    });
}
