//! A block: a set of streams, each cut into segments that are compressed on their own and so in parallel.
//!
//! ```text
//! u64 hash of the content that the block restores, then for each segment: u8 stream, u8 codec, size, counted bytes
//! ```

use std::cmp::Reverse;
use std::sync::{Condvar, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::LARGEST_BLOCK;
use super::codec::{self, Codec, Effort};
use super::streams::{Lengths, PerStream, Stream, Streams};
use super::wire::{Put, Source};
use crate::io::{memory, threads};

const MOST_SEGMENTS: usize = 256;
/// What the codecs that run at one time may take together, however many threads there are.
const WORKING_MEMORY: usize = 1300 << 20;

pub struct Block {
    pub streams: Streams,
    pub content_hash: u64,
}

impl Block {
    /// The frame's payload, and how many bytes of it each stream took.
    pub fn compress(self, effort: Effort) -> Result<(Vec<u8>, Lengths)> {
        let cut =
            |stream: Stream| codec::segments(stream, &self.streams[stream], effort).map(move |bytes| (stream, bytes));
        let segments: Vec<_> = Stream::ALL.into_iter().flat_map(cut).collect();
        let jobs = segments.iter().map(|&(stream, bytes)| Job {
            size: bytes.len(),
            memory: codec::memory_to_compress(bytes.len(), effort),
            work: move || codec::compress(stream, bytes, effort),
        });
        let compressed = run_largest_first(jobs.collect())?;

        let mut payload = self.content_hash.to_le_bytes().to_vec();
        let mut costs = Lengths::default();
        for (&(stream, bytes), (codec, compressed)) in segments.iter().zip(compressed) {
            payload.extend([stream as u8, codec as u8]);
            payload.put_number(bytes.len() as u64);
            payload.put_counted(&compressed);
            costs[stream] += compressed.len();
        }
        Ok((payload, costs))
    }

    pub fn decompress(payload: &[u8]) -> Result<Self> {
        let mut source = Source(payload);
        let content_hash = u64::from_le_bytes(source.array()?);
        let (mut segments, mut lengths, mut room) = (Vec::new(), Lengths::default(), LARGEST_BLOCK);
        while !source.is_empty() {
            ensure!(segments.len() < MOST_SEGMENTS, "a block has more than {MOST_SEGMENTS} segments");
            let stream = *Stream::ALL.get(usize::from(source.byte()?)).context("unknown stream")?;
            let codec = *Codec::ALL.get(usize::from(source.byte()?)).context("unknown codec")?;
            let size = source.count(room.min(codec.largest_segment()), "bytes in a segment")?;
            segments.push((stream, codec, size, source.counted()?));
            lengths[stream] += size;
            room -= size;
        }

        let mut streams = PerStream(lengths.0.map(memory::zeroed));
        let mut unfilled = streams.0.each_mut().map(Vec::as_mut_slice);
        let jobs = segments.into_iter().map(|(stream, codec, size, compressed)| {
            let output = unfilled[stream as usize].split_off_mut(..size).expect("the lengths are sums of these sizes");
            let work = move || codec.decompress(stream, compressed, output);
            Job { size, memory: codec.memory_to_decompress(size), work }
        });
        run_largest_first(jobs.collect())?;
        Ok(Self { streams, content_hash })
    }
}

struct Job<F> {
    size: usize,
    memory: usize,
    work: F,
}

/// The results keep the jobs' order.
fn run_largest_first<T: Send, F: FnOnce() -> Result<T> + Send>(jobs: Vec<Job<F>>) -> Result<Vec<T>> {
    let total: usize = jobs.iter().map(|job| job.size).sum();
    let mut queue: Vec<_> = jobs.into_iter().enumerate().collect();
    queue.sort_by_key(|(_, job)| Reverse(job.size));
    let (in_use, freed) = (Mutex::new(0), Condvar::new());
    let lock = || in_use.lock().unwrap_or_else(PoisonError::into_inner);
    let run = |(position, job): (usize, Job<F>)| {
        let must_wait = |in_use: &mut usize| *in_use > 0 && *in_use + job.memory > WORKING_MEMORY;
        *freed.wait_while(lock(), must_wait).unwrap_or_else(PoisonError::into_inner) += job.memory;
        let result = (job.work)();
        *lock() -= job.memory;
        freed.notify_all();
        Ok((position, result?))
    };
    let mut results: Vec<_> =
        threads::parallel_if_large(total as u64, || queue.into_iter().par_bridge().map(run).collect::<Result<_>>())?;
    results.sort_by_key(|(position, _)| *position);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
