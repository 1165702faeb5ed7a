//! How many threads run. Builds start many of us at once, so rayon has one thread except inside
//! [`parallel_up_to`].

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

/// Below this many bytes of light work, starting a thread costs more than it saves.
const LEAST_SHARED: u64 = 256 << 10;

struct Limits {
    threads: Option<NonZeroUsize>,
    jobserver: Option<jobserver::Client>,
}

static LIMITS: OnceLock<Limits> = OnceLock::new();

/// Call this before any file is opened: make names its jobserver by descriptor numbers, which may be stale.
pub fn init(threads: Option<NonZeroUsize>) {
    // SAFETY: no file of ours is open yet, so the descriptors are make's or are not open at all.
    let jobserver = unsafe { jobserver::Client::from_env_ext(true) }.client.ok();
    LIMITS.get_or_init(|| Limits { threads, jobserver });
    // Makes this thread the whole global pool, and starts none.
    let _ = ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global();
}

/// As [`parallel_up_to`], but on this thread alone where `bytes` are too few to be worth another.
pub fn parallel_if_large<T: Send>(bytes: u64, work: impl FnOnce() -> T + Send) -> T {
    parallel_up_to((bytes / LEAST_SHARED).try_into().unwrap_or(usize::MAX), work)
}

/// Runs `work` with `wanted` rayon threads, or as many as the machine, `FATLINK_THREADS` and make's free job slots
/// allow. Inside a pool it uses that pool.
pub fn parallel_up_to<T: Send>(wanted: usize, work: impl FnOnce() -> T + Send) -> T {
    let Some(limits) = LIMITS.get().filter(|_| wanted > 1 && rayon::current_num_threads() == 1) else {
        return work();
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut threads = wanted.min(cores).min(limits.threads.map_or(usize::MAX, usize::from));
    let mut slots = Vec::new();
    if let Some(jobserver) = &limits.jobserver {
        // We were started in one slot, and take only those that are free now.
        slots.extend((1..threads).map_while(|_| jobserver.try_acquire().ok().flatten()));
        threads = slots.len() + 1;
    }
    match (threads > 1).then(|| ThreadPoolBuilder::new().num_threads(threads).build()) {
        Some(Ok(pool)) => pool.install(work),
        _ => work(),
    }
}

/// Maps `items` in parallel and returns the results in their order.
///
/// The largest go first, so that none is left to run alone at the end. Each thread takes one at a time, where rayon's
/// own splitting would start another whenever a thread waits, and hold the memory of all of them.
pub fn map_largest_first<'a, T: Sync, R: Send>(
    items: &'a [T],
    size: impl Fn(&T) -> u64,
    work: impl Fn(&'a T) -> R + Sync,
) -> Vec<R> {
    let mut order: Vec<usize> = (0..items.len()).collect();
    order.sort_by_key(|&index| Reverse(size(&items[index])));
    let next = AtomicUsize::new(0);
    let worker = |_| {
        let taken = std::iter::from_fn(|| order.get(next.fetch_add(1, Ordering::Relaxed)));
        taken.map(|&index| (index, work(&items[index]))).collect::<Vec<_>>()
    };
    let total = items.iter().map(&size).fold(0, u64::saturating_add);
    let mut results: Vec<_> = parallel_if_large(if items.len() > 1 { total } else { 0 }, || {
        (0..rayon::current_num_threads()).into_par_iter().with_max_len(1).flat_map_iter(worker).collect()
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
