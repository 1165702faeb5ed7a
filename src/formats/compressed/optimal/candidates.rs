//! The matches that are worth pricing at a position.

use super::super::matches::{MIN_MATCH, Match, hash_of, word_at};
use super::index::Chain;

/// Matches are sought only where this many bytes are left.
pub const LOOKAHEAD: usize = 8;
/// A match this long is taken for a near-copy, whose distance may serve again.
const MIN_REMEMBERED: usize = 24;
const KNOWN_ENDS_LOG: u32 = 8;

pub struct CandidateFinder<'a> {
    /// The content up to the end of the part.
    data: &'a [u8],
    chains: &'a [Chain],
    /// Each slot holds a distance and the end of its match. Positions only grow, so a long match is measured only once.
    known_ends: [(u32, u32); 1 << KNOWN_ENDS_LOG],
    /// The distances of the latest near-copies. A few changed words push them out of the three that zstd remembers.
    recent_distances: [u32; 8],
}

impl<'a> CandidateFinder<'a> {
    pub fn new(data: &'a [u8], chains: &'a [Chain]) -> Self {
        Self { data, chains, known_ends: [(0, 0); _], recent_distances: [1; _] }
    }

    pub fn remember(&mut self, chosen: Match) {
        if chosen.end - chosen.start >= MIN_REMEMBERED && !self.recent_distances.contains(&(chosen.distance as u32)) {
            self.recent_distances.copy_within(..7, 1);
            self.recent_distances[0] = chosen.distance as u32;
        }
    }

    /// The match at a position above 0, if there is one. With `only_new`, one that began earlier does not count.
    #[inline(always)]
    pub fn match_at(&mut self, start: usize, distance: usize, only_new: bool) -> Option<Match> {
        let difference = word_at(self.data, start - 1) ^ word_at(self.data, (start - 1).checked_sub(distance)?);
        let (before, ahead) = (difference as u8, difference >> 8);
        if (ahead << (64 - 8 * MIN_MATCH) != 0) | (only_new & (before == 0)) {
            return None;
        }
        if ahead != 0 {
            return Some(Match { start, end: start + ahead.trailing_zeros() as usize / 8, distance });
        }
        let known_ends = &mut self.known_ends[(hash_of(distance as u64) >> (64 - KNOWN_ENDS_LOG)) as usize];
        if known_ends.0 != distance as u32 || known_ends.1 as usize <= start {
            *known_ends = (distance as u32, Match::at(self.data, start + 7, distance).end as u32);
        }
        Some(Match { start, end: known_ends.1 as usize, distance })
    }

    /// Returns matches of growing length. With `with_ties`, also those as long as an earlier one: they may go on better
    /// after the next changed word.
    pub fn find(&mut self, position: usize, with_ties: bool, matches: &mut Vec<Match>) {
        matches.clear();
        for chain in self.chains {
            for distance in chain.distances(position) {
                self.consider(position, distance, with_ties, matches);
            }
        }
        for distance in self.recent_distances {
            self.consider(position, distance as usize, with_ties, matches);
        }
    }

    #[inline(always)]
    fn consider(&mut self, position: usize, distance: usize, with_ties: bool, matches: &mut Vec<Match>) {
        if let Some(found) = self.match_at(position, distance, false)
            && matches
                .last()
                .is_none_or(|last| found.end + usize::from(with_ties) > last.end && distance != last.distance)
        {
            matches.push(found);
        }
    }
}
