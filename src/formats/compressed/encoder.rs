//! zstd's encoder, with three things that the `zstd` crate does not offer: huge pages, our own matcher, and blocks that
//! continue another encoder's frame.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{NonNull, null};
use std::slice;

use anyhow::Result;
use zstd_sys as sys;

use super::matches::{PackedMatch, SHORTEST_MATCH};
use super::zstd_calls::{ALLOCATOR, checked};
use crate::base::memory::exhausted;

pub use sys::{ZSTD_EndDirective as Directive, ZSTD_cParameter as Parameter};

unsafe extern "C" {
    /// zstd's own threads call this to write one frame in parts. It is not in `zstd.h`, so `zstd-sys` is pinned.
    fn ZSTD_invalidateRepCodes(context: *mut sys::ZSTD_CCtx);
}

/// zstd starts its output with a frame header, which has this length when it records no content size.
const FRAME_HEADER_SIZE: usize = 6;

/// Makes zstd blocks straight from the caller's buffer. The frame's header and checksum are the caller's to write.
pub struct Encoder<'a> {
    context: NonNull<sys::ZSTD_CCtx>,
    input: sys::ZSTD_inBuffer,
    /// How much of zstd's frame header is still to be dropped from the output.
    header_left: usize,
    /// zstd holds a pointer to this.
    producer: Option<NonNull<SequenceProducer>>,
    content: PhantomData<&'a [u8]>,
}

// SAFETY: a context belongs to no thread, and the pointers are to what the encoder owns or borrows.
unsafe impl Send for Encoder<'_> {}

#[derive(Default)]
struct SequenceProducer {
    /// The matches that zstd has not asked for yet.
    matches: VecDeque<PackedMatch>,
    content_address: usize,
}

impl SequenceProducer {
    /// Cuts the matches to a block, whose bounds zstd chooses. The last sequence has only literals.
    fn take_block(&mut self, block: Range<usize>, mut emit: impl FnMut(sys::ZSTD_Sequence)) {
        let mut emit = |literals: usize, matched: usize, distance: usize| {
            emit(sys::ZSTD_Sequence {
                litLength: literals as u32,
                matchLength: matched as u32,
                offset: distance as u32,
                rep: 0,
            });
        };
        let mut position = block.start;
        while let Some(found) = self.matches.front().map(|found| found.unpack()).filter(|found| found.start < block.end)
        {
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
        (
            &mut *producer.cast::<SequenceProducer>(),
            slice::from_raw_parts_mut(sequences.cast::<MaybeUninit<_>>(), capacity),
        )
    };
    // With a stable input buffer, a block lies in the content that `Encoder::encode` was given.
    let start = block.addr() - producer.content_address;
    let mut count = 0;
    producer.take_block(start..start + block_size, |sequence| {
        sequences[count].write(sequence);
        count += 1;
    });
    count
}

impl<'a> Encoder<'a> {
    /// Makes an encoder for exactly `size` bytes. If it `takes_matches`, zstd searches for none itself.
    pub fn new(size: usize, parameters: &[(Parameter, i32)], takes_matches: bool) -> Result<Self> {
        const STABLE_INPUT: Parameter = Parameter::ZSTD_c_experimentalParam9;
        // SAFETY: the context is checked for null before it is used, and `Drop` frees it and the producer.
        unsafe {
            let context = NonNull::new(sys::ZSTD_createCCtx_advanced(ALLOCATOR)).ok_or_else(exhausted)?;
            let producer = takes_matches.then(|| Box::leak(Box::<SequenceProducer>::default()).into());
            let input = sys::ZSTD_inBuffer { src: null(), size: 0, pos: 0 };
            let encoder = Self { context, input, header_left: FRAME_HEADER_SIZE, producer, content: PhantomData };
            for &(parameter, value) in
                parameters.iter().chain(&[(STABLE_INPUT, 1), (Parameter::ZSTD_c_contentSizeFlag, 0)])
            {
                checked(sys::ZSTD_CCtx_setParameter(context.as_ptr(), parameter, value))?;
            }
            checked(sys::ZSTD_CCtx_setPledgedSrcSize(context.as_ptr(), size as u64))?;
            if let Some(producer) = producer {
                sys::ZSTD_registerSequenceProducer(context.as_ptr(), producer.as_ptr().cast(), Some(produce));
            }
            Ok(encoder)
        }
    }

    /// Makes the blocks fit to follow those of another encoder. `start` is the empty start of the content.
    ///
    /// A block may name one of the last three distances by its rank. A new encoder assumes those that a frame starts
    /// with, where the decoder will have others, so it has to forget them.
    pub fn continue_frame(&mut self, start: &'a [u8]) -> Result<()> {
        assert!(start.is_empty() && self.input.src.is_null());
        // Flushing nothing makes zstd set up its state, and writes nothing.
        self.encode(start, &mut [], Directive::ZSTD_e_flush)?;
        // SAFETY: the context is live and has been set up.
        unsafe { ZSTD_invalidateRepCodes(self.context.as_ptr()) };
        Ok(())
    }

    /// Matches must be added before their content is encoded.
    pub fn add_matches(&mut self, matches: Vec<PackedMatch>) {
        if let Some(mut producer) = self.producer {
            // SAFETY: the producer is live, and zstd uses it only within `encode`.
            let waiting = &mut unsafe { producer.as_mut() }.matches;
            if waiting.is_empty() { *waiting = matches.into() } else { waiting.extend(matches) }
        }
    }

    /// `content` is all of it so far: each call's starts with the last one's, at the same address.
    /// Gives the blocks that were put in `output`, and whether all that was asked is done.
    pub fn encode<'o>(
        &mut self,
        content: &'a [u8],
        output: &'o mut [u8],
        directive: Directive,
    ) -> Result<(&'o [u8], bool)> {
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
        let is_done = self.input.pos == content.len() && (left == 0 || directive == Directive::ZSTD_e_continue);
        let header = self.header_left.min(sink.pos);
        self.header_left -= header;
        Ok((&output[header..sink.pos], is_done))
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
