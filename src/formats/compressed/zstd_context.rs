//! zstd's streaming contexts with their windows on huge pages, which the `zstd` crate cannot ask for.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use anyhow::{Context, Result, ensure};
use zstd::zstd_safe::{get_error_name, zstd_sys as sys};

use crate::io::memory::prefer_huge_pages;

pub use sys::{ZSTD_EndDirective as Directive, ZSTD_cParameter as Parameter};

extern "C" fn allocate(_: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: `malloc` takes any size, and zstd checks for null.
    let memory = unsafe { libc::malloc(size) };
    prefer_huge_pages(memory.cast(), size);
    memory
}

unsafe extern "C" fn free(_: *mut c_void, memory: *mut c_void) {
    // SAFETY: zstd hands back what `allocate` returned.
    unsafe { libc::free(memory) }
}

const ALLOCATOR: sys::ZSTD_customMem =
    sys::ZSTD_customMem { customAlloc: Some(allocate), customFree: Some(free), opaque: null_mut() };

fn checked(code: usize) -> Result<usize> {
    // SAFETY: a pure function of its argument.
    ensure!(unsafe { sys::ZSTD_isError(code) } == 0, "{}", get_error_name(code));
    Ok(code)
}

/// What one call to zstd did.
pub struct Step {
    pub written: usize,
    /// The frame has ended, or all that was asked to be flushed has been.
    pub finished: bool,
}

/// Runs `call` on two buffers and takes what it consumed off `input`.
fn step(
    input: &mut &[u8],
    output: &mut [u8],
    call: impl FnOnce(&mut sys::ZSTD_outBuffer, &mut sys::ZSTD_inBuffer) -> usize,
) -> Result<Step> {
    let mut source = sys::ZSTD_inBuffer { src: input.as_ptr().cast(), size: input.len(), pos: 0 };
    let mut sink = sys::ZSTD_outBuffer { dst: output.as_mut_ptr().cast(), size: output.len(), pos: 0 };
    let left = checked(call(&mut sink, &mut source))?;
    *input = &input[source.pos..];
    Ok(Step { written: sink.pos, finished: left == 0 })
}

pub struct Encoder(NonNull<sys::ZSTD_CCtx>);

impl Encoder {
    /// For one frame of exactly `size` bytes.
    pub fn new(size: u64, parameters: &[(Parameter, i32)]) -> Result<Self> {
        // SAFETY: the context is checked for null before it is used, and `Drop` frees it.
        unsafe {
            let encoder = Self(NonNull::new(sys::ZSTD_createCCtx_advanced(ALLOCATOR)).context("out of memory")?);
            for &(parameter, value) in parameters {
                checked(sys::ZSTD_CCtx_setParameter(encoder.0.as_ptr(), parameter, value))?;
            }
            checked(sys::ZSTD_CCtx_setPledgedSrcSize(encoder.0.as_ptr(), size))?;
            Ok(encoder)
        }
    }

    pub fn step(&mut self, input: &mut &[u8], output: &mut [u8], directive: Directive) -> Result<Step> {
        // SAFETY: the context is live, and zstd keeps no pointer into either buffer.
        step(input, output, |sink, source| unsafe {
            sys::ZSTD_compressStream2(self.0.as_ptr(), sink, source, directive)
        })
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        // SAFETY: the context is ours and is not used again.
        unsafe { sys::ZSTD_freeCCtx(self.0.as_ptr()) };
    }
}

pub struct Decoder(NonNull<sys::ZSTD_DCtx>);

// SAFETY: a context belongs to no thread.
unsafe impl Send for Decoder {}

impl Decoder {
    pub fn new() -> Result<Self> {
        // SAFETY: the context is checked for null before it is used, and `Drop` frees it.
        unsafe {
            let decoder = Self(NonNull::new(sys::ZSTD_createDCtx_advanced(ALLOCATOR)).context("out of memory")?);
            // LLVM reads any window that the format allows. Only the part that a frame fills is ever touched.
            let window_limit = sys::ZSTD_dParameter::ZSTD_d_windowLogMax;
            checked(sys::ZSTD_DCtx_setParameter(decoder.0.as_ptr(), window_limit, 31))?;
            Ok(decoder)
        }
    }

    pub fn step(&mut self, input: &mut &[u8], output: &mut [u8]) -> Result<Step> {
        // SAFETY: the context is live, and zstd keeps no pointer into either buffer.
        step(input, output, |sink, source| unsafe { sys::ZSTD_decompressStream(self.0.as_ptr(), sink, source) })
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        // SAFETY: the context is ours and is not used again.
        unsafe { sys::ZSTD_freeDCtx(self.0.as_ptr()) };
    }
}
