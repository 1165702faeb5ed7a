//! Sharing items of very different sizes among threads.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use crate::io::threads;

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
    let mut results: Vec<_> = threads::parallel_if_large(if items.len() > 1 { total } else { 0 }, || {
        (0..rayon::current_num_threads()).into_par_iter().with_max_len(1).flat_map_iter(worker).collect()
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
