//! Who finds the matches, by the level and the content.

use std::ops::Range;

use super::matcher::{FAR_KEY, Matcher};
use super::matches::Found;
use super::optimal::{self, Effort, Optimal};
use super::options::{DEFAULT_LEVEL, Options};
use super::shared_buffer::step_for;

/// Below this, zstd's own search finds more, and time does not matter.
const LEAST_FOR_OURS: usize = 256 << 10;
/// This much of the content's start tells text from code.
pub const SAMPLE: usize = 64 << 10;

/// A search may look at this much of what follows its step.
pub const LOOKAHEAD: usize = FAR_KEY;

pub enum Search {
    /// zstd searches as it codes.
    Zstd,
    Quick(Matcher),
    Optimal(Optimal),
}

impl Search {
    pub fn new(sample: &[u8], size: usize, options: Options) -> Self {
        match (options.level, Effort::of_level(options.level)) {
            _ if size < LEAST_FOR_OURS => Self::Zstd,
            (0 | DEFAULT_LEVEL, _) => Self::Quick(Matcher::new(size)),
            // Text, which has no zeros, has few near-copies either. zstd's deep search makes it smaller.
            (_, Some(effort)) if sample.contains(&0) => Self::Optimal(Optimal::new(size, effort, options.raw_literals)),
            _ => Self::Zstd,
        }
    }

    /// How much of `size` bytes to search at a time.
    pub fn step(&self, size: usize) -> usize {
        if let Self::Optimal(_) = self { optimal::ROUND } else { step_for(size) }
    }

    /// Searches a step of `data`. Earlier calls must have covered what precedes it.
    pub fn matches(&mut self, data: &[u8], step: Range<usize>) -> Found {
        match self {
            Self::Zstd => Found::default(),
            Self::Quick(matcher) => Found { matches: matcher.parse(data, step.start), block_ends: Vec::new() },
            Self::Optimal(optimal) => optimal.parse(&data[..step.end], step.start),
        }
    }
}

/// How many threads compressing `size` bytes can keep busy. One hashes, one codes, and the others search.
pub fn useful_threads(size: u64, options: Options) -> usize {
    match Effort::of_level(options.level) {
        _ if size <= 128 << 10 => 1,
        Some(_) => 2 + optimal::parts_in_a_round(size as usize),
        None => 3,
    }
}
