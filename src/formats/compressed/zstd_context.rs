//! zstd's contexts, with two things that the `zstd` crate does not offer: huge pages, and our own matcher.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{NonNull, null, null_mut};
use std::slice;

use anyhow::{Context, Result, ensure};
use zstd::zstd_safe::{get_error_name, zstd_sys as sys};

use super::matcher::Matcher;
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
    /// The encoder has done what it was asked, or the decoder has reached the end of a frame.
    pub finished: bool,
}

/// Compresses one frame straight from the caller's buffer.
pub struct Encoder<'a> {
    context: NonNull<sys::ZSTD_CCtx>,
    input: sys::ZSTD_inBuffer,
    /// zstd holds a pointer to this.
    producer: Option<NonNull<Producer>>,
    content: PhantomData<&'a [u8]>,
}

struct Producer {
    matcher: Matcher,
    content_start: *const u8,
}

/// zstd calls this for the matches of each block.
unsafe extern "C" fn produce(
    producer: *mut c_void,
    sequences: *mut sys::ZSTD_Sequence,
    capacity: usize,
    block: *const c_void,
    block_size: usize,
    _dictionary: *const c_void,
    _dictionary_size: usize,
    _level: c_int,
    _window_size: usize,
) -> usize {
    // SAFETY: `producer` is the encoder's. With a stable input buffer, a block lies in the content that
    // `Encoder::step` was given. zstd's array has room for `capacity` sequences.
    unsafe {
        let Producer { matcher, content_start } = &mut *producer.cast();
        let block_start = block.addr() - content_start.addr();
        let found = matcher.parse_block(slice::from_raw_parts(*content_start, block_start + block_size), block_start);
        assert!(found.len() <= capacity);
        sequences.copy_from_nonoverlapping(found.as_ptr(), found.len());
        found.len()
    }
}

impl<'a> Encoder<'a> {
    /// For exactly `size` bytes. With a `matcher`, zstd only codes the matches that it finds.
    pub fn new(size: usize, parameters: &[(Parameter, i32)], matcher: Option<Matcher>) -> Result<Self> {
        const STABLE_INPUT: Parameter = Parameter::ZSTD_c_experimentalParam9;
        // SAFETY: the context is checked for null before it is used, and `Drop` frees it and the producer.
        unsafe {
            let context = NonNull::new(sys::ZSTD_createCCtx_advanced(ALLOCATOR)).context("out of memory")?;
            let producer =
                matcher.map(|matcher| Box::leak(Box::new(Producer { matcher, content_start: null() })).into());
            let input = sys::ZSTD_inBuffer { src: null(), size: 0, pos: 0 };
            let encoder = Self { context, input, producer, content: PhantomData };
            for &(parameter, value) in parameters.iter().chain(&[(STABLE_INPUT, 1)]) {
                checked(sys::ZSTD_CCtx_setParameter(context.as_ptr(), parameter, value))?;
            }
            checked(sys::ZSTD_CCtx_setPledgedSrcSize(context.as_ptr(), size as u64))?;
            if let Some(producer) = producer {
                sys::ZSTD_registerSequenceProducer(context.as_ptr(), producer.as_ptr().cast(), Some(produce));
            }
            Ok(encoder)
        }
    }

    /// `content` is all of it so far: each call's starts with the last one's, at the same address.
    pub fn step(&mut self, content: &'a [u8], output: &mut [u8], directive: Directive) -> Result<Step> {
        assert!(self.input.pos == 0 || (self.input.src == content.as_ptr().cast() && self.input.pos <= content.len()));
        (self.input.src, self.input.size) = (content.as_ptr().cast(), content.len());
        let mut sink = sys::ZSTD_outBuffer { dst: output.as_mut_ptr().cast(), size: output.len(), pos: 0 };
        // SAFETY: the context and the producer are live, and `content` outlives the pointers that they keep.
        let left = checked(unsafe {
            if let Some(mut producer) = self.producer {
                producer.as_mut().content_start = content.as_ptr();
            }
            sys::ZSTD_compressStream2(self.context.as_ptr(), &mut sink, &mut self.input, directive)
        })?;
        let finished = self.input.pos == content.len() && (left == 0 || directive == Directive::ZSTD_e_continue);
        Ok(Step { written: sink.pos, finished })
    }
}

impl Drop for Encoder<'_> {
    fn drop(&mut self) {
        // SAFETY: both are ours and are not used again.
        unsafe {
            sys::ZSTD_freeCCtx(self.context.as_ptr());
            drop(self.producer.map(|producer| Box::from_raw(producer.as_ptr())));
        }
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
        let mut source = sys::ZSTD_inBuffer { src: input.as_ptr().cast(), size: input.len(), pos: 0 };
        let mut sink = sys::ZSTD_outBuffer { dst: output.as_mut_ptr().cast(), size: output.len(), pos: 0 };
        // SAFETY: the context is live, and zstd keeps no pointer into either buffer.
        let left = checked(unsafe { sys::ZSTD_decompressStream(self.0.as_ptr(), &mut sink, &mut source) })?;
        *input = &input[source.pos..];
        Ok(Step { written: sink.pos, finished: left == 0 })
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        // SAFETY: the context is ours and is not used again.
        unsafe { sys::ZSTD_freeDCtx(self.0.as_ptr()) };
    }
}
