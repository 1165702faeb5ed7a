//! zstd's decoder. `zstd_safe::DCtx` takes no allocator, and is slower without huge pages behind a window of 128 MiB.

use std::ptr::NonNull;

use anyhow::Result;
use zstd_sys as sys;

use super::zstd_calls::{ALLOCATOR, checked};
use crate::base::memory::exhausted;

pub struct Decoder(pub(super) NonNull<sys::ZSTD_DCtx>);

// SAFETY: a context belongs to no thread.
unsafe impl Send for Decoder {}

impl Decoder {
    pub fn new() -> Result<Self> {
        // SAFETY: the context is checked for null before it is used, and `Drop` frees it.
        unsafe {
            let decoder = Self(NonNull::new(sys::ZSTD_createDCtx_advanced(ALLOCATOR)).ok_or_else(exhausted)?);
            // LLVM reads any window that the format allows. Only the part that a frame fills is ever touched.
            let window_limit = sys::ZSTD_dParameter::ZSTD_d_windowLogMax;
            checked(sys::ZSTD_DCtx_setParameter(decoder.0.as_ptr(), window_limit, 31))?;
            Ok(decoder)
        }
    }

    /// Advances `input`. Returns the number of bytes put in `output`, and whether a frame ended there.
    pub fn decode(&mut self, input: &mut &[u8], output: &mut [u8]) -> Result<(usize, bool)> {
        let mut source = sys::ZSTD_inBuffer { src: input.as_ptr().cast(), size: input.len(), pos: 0 };
        let mut sink = sys::ZSTD_outBuffer { dst: output.as_mut_ptr().cast(), size: output.len(), pos: 0 };
        // SAFETY: the context is live, and zstd keeps no pointer into either buffer.
        let left = checked(unsafe { sys::ZSTD_decompressStream(self.0.as_ptr(), &mut sink, &mut source) })?;
        *input = &input[source.pos..];
        Ok((sink.pos, left == 0))
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        // SAFETY: the context is ours and is not used again.
        unsafe { sys::ZSTD_freeDCtx(self.0.as_ptr()) };
    }
}
