//! Finds the matches that are cheapest to code, at the high levels.
//!
//! zstd keeps every position in a binary tree, which near-copies make deep and which only one thread can use. Here the
//! content is indexed first, a round at a time. Then each part of the round is parsed on its own, with all earlier
//! content in view. The sizes of rounds and parts are fixed, so the number of threads changes no byte.

mod blocks;
mod candidates;
mod effort;
mod index;
mod parser;
mod paths;
mod prices;

pub use self::effort::ParserEffort;
use self::index::Chain;
pub use self::index::ROUND_SIZE;
use self::parser::Parser;
use super::matches::{MAX_BLOCK_SIZE, Match, SearchResult};
use crate::base::threads;

pub struct OptimalMatcher {
    chains: Vec<Chain>,
    effort: ParserEffort,
    part_size: usize,
    raw_literals: bool,
}

impl OptimalMatcher {
    pub fn new(size: usize, history: &[u8], effort: ParserEffort, raw_literals: bool) -> Self {
        let followed = index::SHAPES.into_iter().zip(effort.depths).filter(|&(_, depth)| depth > 0);
        let mut chains = Vec::from_iter(followed.map(|(shape, depth)| Chain::new(shape, depth, size)));
        threads::for_each(&mut chains, |chain| chain.start_with(history));
        Self { chains, effort, part_size: part_size(size), raw_literals }
    }

    /// Parses one round, from `from` to the end of `data`. Earlier calls must have covered what precedes it.
    pub fn parse(&mut self, data: &[u8], from: usize) -> SearchResult {
        threads::for_each(&mut self.chains, |chain| chain.extend(data));
        let mut parts: Vec<_> =
            (from..data.len()).step_by(self.part_size).map(|start| (start, SearchResult::default())).collect();
        threads::for_each(&mut parts, |(start, found)| {
            let data = &data[..data.len().min(*start + self.part_size)];
            let matches = Parser::new(data, *start, &self.chains, self.effort, self.raw_literals).run();
            found.block_ends = blocks::ends(data, *start, &matches, self.raw_literals);
            found.matches = matches.into_iter().map(Match::pack).collect();
        });
        let mut round = SearchResult::default();
        for (_, part) in parts {
            round.matches.extend(part.matches);
            round.block_ends.extend(part.block_ends);
        }
        round
    }
}

/// How many parts can be parsed at once.
pub fn parts_in_a_round(size: usize) -> usize {
    size.min(ROUND_SIZE).div_ceil(part_size(size))
}

/// Each part has to learn its prices anew, so they are small only where there would be too few to share.
fn part_size(size: usize) -> usize {
    if size <= ROUND_SIZE / 2 { MAX_BLOCK_SIZE } else { 2 * MAX_BLOCK_SIZE }
}
