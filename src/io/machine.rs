//! Lets `base`, which makes no system calls, use the machine's cores and give advice about pages.

use std::num::NonZeroUsize;

use crate::base::memory::{self, MemoryHooks};
use crate::base::threads::{self, ThreadPermit};
use crate::sys;

/// Work gets as many threads as the machine, `max_threads` and make's free job slots allow.
///
/// Call this before any file is opened: make names its jobserver by descriptor numbers, which may be stale.
pub fn init_threads_and_memory(max_threads: Option<NonZeroUsize>) {
    let (prefer_huge_pages, populate) = (sys::memory::prefer_huge_pages, sys::memory::populate);
    memory::set_hooks(MemoryHooks { prefer_huge_pages, populate });

    // SAFETY: no file of ours is open yet, so the descriptors are make's or are not open at all.
    let jobserver = unsafe { jobserver::Client::from_env_ext(true) }.client.ok();
    threads::set_budget(move |wanted| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let allowed = wanted.min(cores).min(max_threads.map_or(usize::MAX, usize::from));
        let Some(jobserver) = &jobserver else { return ThreadPermit { threads: allowed, job_slots: Box::new(()) } };
        // We were started in one slot, and take only those that are free now.
        let slots = Vec::from_iter((1..allowed).map_while(|_| jobserver.try_acquire().ok().flatten()));
        ThreadPermit { threads: slots.len() + 1, job_slots: Box::new(slots) }
    });
}
