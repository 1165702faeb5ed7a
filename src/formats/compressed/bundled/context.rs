//! What the encoder and the decoder share in calling zstd: memory on huge pages, and its errors.

use std::ffi::c_void;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use zstd_sys as sys;

use super::super::error::zstd_error;
use crate::base::memory::prefer_huge_pages;

unsafe extern "C" {
    // zstd frees memory without saying its size, which Rust's allocator would need.
    safe fn malloc(size: usize) -> *mut c_void;
    #[link_name = "free"]
    fn free_allocation(memory: *mut c_void);
}

extern "C" fn allocate(_: *mut c_void, size: usize) -> *mut c_void {
    let memory = malloc(size);
    prefer_huge_pages(memory.cast(), size);
    memory
}

unsafe extern "C" fn free(_: *mut c_void, memory: *mut c_void) {
    // SAFETY: zstd hands back what `allocate` returned.
    unsafe { free_allocation(memory) }
}

pub const ALLOCATOR: sys::ZSTD_customMem =
    sys::ZSTD_customMem { customAlloc: Some(allocate), customFree: Some(free), opaque: null_mut() };

pub fn checked(code: usize) -> Result<usize> {
    // SAFETY: the call only looks at the number that it is given.
    ensure!(unsafe { sys::ZSTD_isError(code) } == 0, zstd_error(code));
    Ok(code)
}
