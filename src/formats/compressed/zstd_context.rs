//! zstd's contexts, with two things that the `zstd` crate does not offer: huge pages, and our own matcher.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{NonNull, null, null_mut};
use std::slice;

use anyhow::{Context, Result, ensure};
use zstd::zstd_safe::{get_error_name, zstd_sys as sys};

use super::matcher::Match;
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

// SAFETY: a context belongs to no thread, and the pointers are to what the encoder owns or borrows.
unsafe impl Send for Encoder<'_> {}

#[derive(Default)]
struct Producer {
    /// Those that zstd has not asked for yet.
    matches: VecDeque<Match>,
    content_address: usize,
}

impl Producer {
    /// Cuts the matches to a block, whose bounds zstd chooses. The last sequence has only literals.
    fn take_block(&mut self, block: Range<usize>, mut emit: impl FnMut(sys::ZSTD_Sequence)) {
        const SHORTEST_MATCH: usize = 4;
        let mut emit = |literals: usize, matched: usize, distance: usize| {
            emit(sys::ZSTD_Sequence {
                litLength: literals as u32,
                matchLength: matched as u32,
                offset: distance as u32,
                rep: 0,
            });
        };
        let mut position = block.start;
        while let Some(&found) = self.matches.front().filter(|found| found.start < block.end) {
            let (start, end) = (found.start.max(position), found.end.min(block.end));
            if start + SHORTEST_MATCH <= end {
                emit(start - position, end - start, found.distance);
                position = end;
            }
            if found.end > block.end {
                break;
            }
            self.matches.pop_front();
        }
        emit(block.end - position, 0, 0);
    }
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
    // SAFETY: `producer` is the encoder's, and zstd's array has room for `capacity` sequences.
    let (producer, sequences) = unsafe {
        (&mut *producer.cast::<Producer>(), slice::from_raw_parts_mut(sequences.cast::<MaybeUninit<_>>(), capacity))
    };
    // With a stable input buffer, a block lies in the content that `Encoder::step` was given.
    let start = block.addr() - producer.content_address;
    let mut count = 0;
    producer.take_block(start..start + block_size, |sequence| {
        sequences[count].write(sequence);
        count += 1;
    });
    count
}

impl<'a> Encoder<'a> {
    /// For exactly `size` bytes. If it `takes_matches`, zstd searches for none itself.
    pub fn new(size: usize, parameters: &[(Parameter, i32)], takes_matches: bool) -> Result<Self> {
        const STABLE_INPUT: Parameter = Parameter::ZSTD_c_experimentalParam9;
        // SAFETY: the context is checked for null before it is used, and `Drop` frees it and the producer.
        unsafe {
            let context = NonNull::new(sys::ZSTD_createCCtx_advanced(ALLOCATOR)).context("out of memory")?;
            let producer = takes_matches.then(|| Box::leak(Box::<Producer>::default()).into());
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

    /// Must precede the step that gives their content.
    pub fn add_matches(&mut self, matches: Vec<Match>) {
        if let Some(mut producer) = self.producer {
            // SAFETY: the producer is live, and zstd uses it only within `step`.
            let waiting = &mut unsafe { producer.as_mut() }.matches;
            if waiting.is_empty() { *waiting = matches.into() } else { waiting.extend(matches) }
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
                producer.as_mut().content_address = content.as_ptr().addr();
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
