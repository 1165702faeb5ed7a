//! Chooses the search for matches, zstd's or one of ours, by the level and the content.

use std::ops::Range;

use super::anchors::KEY_SIZE;
use super::backend::HAS_EXTENDED_ENCODER;
use super::matcher::QuickMatcher;
use super::matches::SearchResult;
use super::optimal::{self, OptimalMatcher, ParserEffort};
use super::options::{DEFAULT_LEVEL, Options};
use super::shared_buffer::step_for;

/// Below this size, zstd's own search finds more, and time does not matter.
const MIN_FOR_OWN_SEARCH: usize = 256 << 10;
/// This much of the content's start tells text from code.
pub const SAMPLE_SIZE: usize = 64 << 10;

/// A search may look at this much of what follows its step.
pub const LOOKAHEAD: usize = KEY_SIZE;

pub enum MatchSearch {
    /// zstd searches as it codes.
    Zstd,
    Quick(QuickMatcher),
    Optimal(OptimalMatcher),
}

impl MatchSearch {
    /// Starts a search in `size` bytes. They begin with `history`, which may be copied from, and then `sample`.
    pub fn new(history: &[u8], sample: &[u8], size: usize, options: Options) -> Self {
        match (options.level, ParserEffort::of_level(options.level)) {
            _ if !HAS_EXTENDED_ENCODER || size < MIN_FOR_OWN_SEARCH => Self::Zstd,
            (0 | DEFAULT_LEVEL, _) => Self::Quick(QuickMatcher::new(size, history)),
            // Text, which has no zeros, has few near-copies either. zstd's deep search makes it smaller.
            (_, Some(effort)) if sample.contains(&0) => {
                Self::Optimal(OptimalMatcher::new(size, history, effort, options.raw_literals))
            }
            _ => Self::Zstd,
        }
    }

    /// How much of `size` bytes to search at a time.
    pub fn step(&self, size: usize) -> usize {
        if let Self::Optimal(_) = self { optimal::ROUND_SIZE } else { step_for(size) }
    }

    /// Searches a step of `data`. Earlier calls must have covered what precedes it.
    pub fn matches(&mut self, data: &[u8], step: Range<usize>) -> SearchResult {
        match self {
            Self::Zstd => SearchResult::default(),
            Self::Quick(matcher) => SearchResult { matches: matcher.parse(data, step.start), block_ends: Vec::new() },
            Self::Optimal(optimal) => optimal.parse(&data[..step.end], step.start),
        }
    }
}

/// How many threads compressing `size` bytes can keep busy. One hashes, one codes, and the others search.
pub fn useful_threads(size: u64, options: Options) -> usize {
    match ParserEffort::of_level(options.level) {
        _ if size <= 128 << 10 => 1,
        Some(_) => 2 + optimal::parts_in_a_round(size as usize),
        None => 3,
    }
}
