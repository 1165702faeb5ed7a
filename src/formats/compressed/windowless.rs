//! Decoding where all earlier content is in the caller's memory, so that zstd needs no window of its own.
//!
//! A window is a second copy of up to 128 MiB of the content, and taking its pages costs as much as decoding.

use anyhow::{Context, Result};
use zstd_sys as sys;

use super::decoder::Decoder;
use super::matches::WINDOW_LOG;
use super::zstd_calls::checked;
use crate::base::{STEP, release, threads};

/// Decompresses `frames` into the start of `content`, and gives their size. `watch` sees each part beside the next's
/// decoding.
pub fn decompress_into(frames: &[u8], content: &mut [u8], mut watch: impl FnMut(&[u8]) + Send) -> Result<usize> {
    let mut decoder = BlockDecoder::new(frames)?;
    let (mut last, mut rest) = content.split_at_mut(0);
    let mut size = 0;
    loop {
        // SAFETY: each output follows the last one in `content`, and `watch` only reads.
        let (added, ()) = threads::join(|| unsafe { decoder.decode(rest, STEP) }, || watch(last));
        (last, rest) = rest.split_at_mut(added?);
        size += last.len();
        if last.is_empty() {
            return Ok(size);
        }
    }
}

/// Whether one frame holds exactly `content`. By induction, it is enough to decode each part after the right history.
pub fn holds(frame: &[u8], content: &[u8]) -> Result<bool> {
    // A part stays in the cache until it is compared.
    const PART: usize = 256 << 10;
    let mut decoder = BlockDecoder::new(frame)?;
    let mut output = vec![0; PART.min(content.len()) + sys::ZSTD_BLOCKSIZE_MAX as usize];
    let (mut size, mut released) = (0, 0);
    loop {
        // SAFETY: zstd remembers the last two stretches of memory that it was shown, and these outlive it.
        let added = unsafe {
            sys::ZSTD_insertBlock(decoder.context.0.as_ptr(), content.as_ptr().cast(), size);
            decoder.decode(&mut output, PART)?
        };
        if added == 0 || !content[size..].starts_with(&output[..added]) {
            release(&content[released..]);
            return Ok(added == 0 && size == content.len());
        }
        size += added;
        if size - released >= (1 << WINDOW_LOG) + STEP {
            release(&content[released..][..STEP]);
            released += STEP;
        }
    }
}

struct BlockDecoder<'a> {
    context: Decoder,
    input: &'a [u8],
    /// How many bytes zstd wants next. It is 0 between frames.
    wanted: usize,
}

impl<'a> BlockDecoder<'a> {
    fn new(frames: &'a [u8]) -> Result<Self> {
        Ok(Self { context: Decoder::new()?, input: frames, wanted: 0 })
    }

    /// Decodes whole blocks until they come to `least` bytes or the input ends, and gives their size.
    ///
    /// # Safety
    /// zstd reads earlier outputs where they lie, so they must still be there.
    unsafe fn decode(&mut self, output: &mut [u8], least: usize) -> Result<usize> {
        let (context, mut filled) = (self.context.0.as_ptr(), 0);
        while filled < least && (self.wanted > 0 || !self.input.is_empty()) {
            let input = self.input.split_off(..self.wanted).context("Src size is incorrect")?;
            let room = &mut output[filled..];
            // SAFETY: the context is live, both buffers have the sizes given, and the caller vouches for the history.
            unsafe {
                filled += checked(match input.len() {
                    0 => sys::ZSTD_decompressBegin(context),
                    size => {
                        let (input, capacity) = (input.as_ptr().cast(), room.len());
                        sys::ZSTD_decompressContinue(context, room.as_mut_ptr().cast(), capacity, input, size)
                    }
                })?;
                self.wanted = sys::ZSTD_nextSrcSizeToDecompress(context);
            }
        }
        Ok(filled)
    }
}

#[cfg(test)]
mod tests {
    use super::super::compress_to_frame;
    use super::*;

    /// Noise in which stretches of every length repeat, from near and from far.
    fn content(random: &mut fastrand::Rng, size: usize) -> Vec<u8> {
        let mut bytes = vec![1];
        while bytes.len() < size {
            bytes.extend((0..random.usize(..40)).map(|_| random.u8(..)));
            let (farthest, longest) = (1 << random.u32(..24), 1 << random.u32(..14));
            let distance = random.usize(1..=bytes.len().min(farthest));
            (0..random.usize(..longest)).for_each(|_| bytes.push(bytes[bytes.len() - distance]));
        }
        bytes.truncate(size);
        bytes
    }

    #[test]
    fn a_frame_holds_its_content_and_no_other() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in [1, 1000, 256 << 10, 3_000_000] {
            let content = content(&mut random, size);
            let frame = compress_to_frame(&content, 3).unwrap();
            assert!(holds(&frame, &content).unwrap());
            assert!(!holds(&frame, &content[..size - 1]).unwrap());
            assert!(!holds(&frame, &[&content[..], &[0]].concat()).unwrap());
            assert!(holds(&frame[..frame.len() - 1], &content).is_err());
            for _ in 0..20 {
                let (mut other, mut damaged) = (content.clone(), frame.clone());
                other[random.usize(..size)] ^= 1 << random.u8(..8);
                assert!(!holds(&frame, &other).unwrap());
                damaged[random.usize(..frame.len())] ^= 1 << random.u8(..8);
                let is_sound = zstd::bulk::decompress(&damaged, size).is_ok_and(|decompressed| decompressed == content);
                assert_eq!(holds(&damaged, &content).unwrap_or(false), is_sound);
            }
        }
    }

    #[test]
    fn frames_decompress_one_after_another_and_are_watched_in_order() {
        let mut random = fastrand::Rng::with_seed(2);
        let parts = [2_500_000, 0, 70].map(|size| content(&mut random, size));
        let skippable = b"\x50\x2a\x4d\x18\x01\0\0\0!";
        let frames = parts.each_ref().map(|part| compress_to_frame(part, 3).unwrap()).join(&skippable[..]);
        let (mut decompressed, mut watched) = (vec![0; 2_500_070], Vec::new());
        assert_eq!(
            decompress_into(&frames, &mut decompressed, |part| watched.extend_from_slice(part)).unwrap(),
            2_500_070
        );
        assert!(decompressed == parts.concat() && watched == decompressed);
        assert!(decompress_into(&frames, &mut decompressed[1..], |_| ()).is_err());
    }
}
