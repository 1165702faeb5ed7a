//! Large buffers, and what happens when there is no memory for one.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::TryReserveError;
use std::io;

use anyhow::Result;

use super::cleanup;
pub use crate::sys::memory::prefer_huge_pages;

pub(super) const OUT_OF_MEMORY: &str = "out of memory";

thread_local! {
    /// Whether the caller of the allocator deals with a refusal itself.
    static MAY_BE_REFUSED: Cell<bool> = const { Cell::new(false) };
}

/// The system's allocator, except that a refusal is an error with exit status 1 that leaves nothing behind.
/// Rust's own answer is to abort.
pub struct Allocator;

// SAFETY: every call goes to the system's allocator with its arguments unchanged, and one that failed changed nothing.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this function's contract.
        insist(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this function's contract.
        insist(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps this function's contract.
        insist(|| unsafe { System.realloc(start, layout, size) })
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps this function's contract.
        unsafe { System.dealloc(start, layout) }
    }
}

#[inline]
fn insist(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    cleanup::yield_to_cleanups();
    let start = allocate();
    if !start.is_null() || MAY_BE_REFUSED.get() {
        return start;
    }
    cleanup::release_reserve();
    Some(allocate()).filter(|start| !start.is_null()).unwrap_or_else(|| cleanup::fail(&[OUT_OF_MEMORY]))
}

/// Lets a `try_reserve` fail as an ordinary error, which suits a size that a file merely claims.
pub fn refusable(reserve: impl FnOnce() -> Result<(), TryReserveError>) -> Result<()> {
    MAY_BE_REFUSED.set(true);
    let reserved = reserve();
    MAY_BE_REFUSED.set(false);
    reserved.map_err(|_| exhausted())
}

/// The error for a C library that was refused memory.
pub fn exhausted() -> anyhow::Error {
    io::Error::from(io::ErrorKind::OutOfMemory).into()
}

/// Whether the cause of `error` is a want of memory, which says nothing about the file that was being read.
pub fn is_exhausted(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::OutOfMemory))
}

/// As [`Result::ok`], for a caller that passes over damaged input. A want of memory stays an error.
pub fn ok_unless_exhausted<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_exhausted(&error) => Err(error),
        result => Ok(result.ok()),
    }
}

/// Returns `len` zero bytes, on huge pages where the system has them.
pub fn zeroed(len: usize) -> Vec<u8> {
    let buffer = vec![0; len];
    prefer_huge_pages(buffer.as_ptr(), len);
    buffer
}

/// Returns `len` zeros for a caller that will write to all of them, in no order.
pub fn table(len: usize) -> Vec<u32> {
    let table = vec![0; len];
    let (start, size) = (table.as_ptr().cast::<u8>(), size_of_val(&table[..]));
    prefer_huge_pages(start, size);
    crate::sys::memory::populate(start, size);
    table
}
