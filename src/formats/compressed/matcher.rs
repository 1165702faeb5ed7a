//! Finds matches for zstd to code, at the default level.
//!
//! Device code is near-copies, of the kernel before or of the same kernel for another GPU, with a word
//! changed here and there. So the last three distances are tried first, and far copies are looked up only
//! where a match ends. zstd's long-distance matcher hashes every byte instead, at a third of its time.

use super::matches::{LastSeen, Match, PackedMatch, bytes_at, hash_of, word_at};

/// A far copy must have this many bytes in common with the content.
pub const FAR_KEY: usize = 32;
/// Where nothing matches we skip ahead, and look for far copies only at this byte. Random data and text both have it.
const LANDMARK: u8 = b'3';
/// Longer skips record too few positions to notice that the content has begun to repeat, as DWARF's ranges do.
const LONGEST_SKIP: usize = 32;

pub struct QuickMatcher {
    /// The tables are keyed by the first 5 bytes, the first 8, and the first [`FAR_KEY`].
    short: LastSeen,
    middle: LastSeen,
    far: LastSeen,
    recent_distances: [usize; 3],
    /// Where the last match ends.
    last_match_end: usize,
}

impl QuickMatcher {
    pub fn new(content_size: usize) -> Self {
        Self {
            short: LastSeen::new(15),
            middle: LastSeen::new(17),
            // A larger table than this misses the cache so often that the search takes twice as long.
            far: LastSeen::new(content_size.max(1).ilog2().saturating_sub(8).clamp(15, 18)),
            recent_distances: [4, 8, 1],
            last_match_end: 0,
        }
    }

    /// The matches from `from` on, in order. The last [`FAR_KEY`] bytes of `data` start none, and are left to the next
    /// call. Earlier calls must have covered what precedes `from`.
    pub fn parse(&mut self, data: &[u8], from: usize) -> Vec<PackedMatch> {
        let from = from.max(self.last_match_end);
        let mut matches = Vec::with_capacity((data.len() - from) / 8);
        let limit = data.len().saturating_sub(FAR_KEY);
        let mut literals_start = from;
        let mut position = from.max(8);
        // This is looked up one match later, when its slot is in the cache.
        let mut far_probe = None;
        while position < limit {
            let mut found = match self.near_match(data, position) {
                Some(found) => found.extended_back(data, literals_start),
                None if position - literals_start < 128 => {
                    position += 1;
                    continue;
                }
                None => {
                    let next = limit.min(position + 1 + LONGEST_SKIP.min((position - literals_start) / 128));
                    let Some(found) = self.match_at_landmark(data, position, next) else {
                        position = next;
                        continue;
                    };
                    found.extended_back(data, literals_start)
                }
            };
            if let Some((start, hash)) = far_probe
                && let Some(distance) = self.far.swap(hash, start)
                && distance != found.distance
                && let far = Match::at(data, start, distance)
                && far.end > found.end + 8
                && far.end >= start + FAR_KEY
            {
                found = far.extended_back(data, from);
                self.take_back(&mut matches, &mut found);
            }
            matches.push(found.pack());
            let [last, second, third] = self.recent_distances;
            if found.distance != last {
                self.recent_distances = [found.distance, last, if found.distance == second { third } else { second }];
            }
            self.remember(word_at(data, position + 2), position + 2);
            (position, literals_start) = (found.end, found.end);
            if position >= limit {
                break;
            }
            // The bytes at which this match ended are often in the next copy too.
            self.short.swap(short_hash(word_at(data, position - 2)), position - 2);
            let hash = far_hash(data, position);
            self.far.prefetch(hash);
            far_probe = Some((position, hash));
        }
        self.last_match_end = literals_start;
        matches
    }

    /// Records the word at `position`, and returns the distances to its short and middle candidates.
    #[inline(always)]
    fn remember(&mut self, here: u64, position: usize) -> (Option<usize>, Option<usize>) {
        (self.short.swap(short_hash(here), position), self.middle.swap(hash_of(here), position))
    }

    /// A repeated distance is nearly free to code, so a new one has to reach clearly further.
    #[inline(always)]
    fn near_match(&mut self, data: &[u8], position: usize) -> Option<Match> {
        let (short, middle) = self.remember(word_at(data, position), position);
        let [last, second, third] = self.recent_distances;
        let repeats = |start: usize, distance: usize| bytes_at::<4>(data, start) == bytes_at(data, start - distance);
        if repeats(position + 1, last) {
            let repeat = Match::at(data, position + 1, last);
            let other =
                middle.filter(|_| repeat.end - position <= 32).map(|distance| Match::at(data, position, distance));
            return Some(other.filter(|other| other.end > repeat.end + 2).unwrap_or(repeat));
        }
        if let Some(distance) = [second, third].into_iter().find(|&distance| repeats(position, distance)) {
            return Some(Match::at(data, position, distance));
        }
        let after_changed_word = || repeats(position + 4, last).then(|| Match::at(data, position + 4, last));
        if let Some(distance) = middle
            && let found = Match::at(data, position, distance)
            && found.end >= position + 8
        {
            return Some(after_changed_word().filter(|repeat| repeat.end >= found.end).unwrap_or(found));
        }
        let found = Some(Match::at(data, position, short?)).filter(|found| found.end >= position + 4)?;
        if found.end < position + 6
            && let Some(repeat) = after_changed_word()
        {
            return Some(repeat);
        }
        let next = self.middle.swap(hash_of(word_at(data, position + 1)), position + 1);
        let next = next.map(|distance| Match::at(data, position + 1, distance));
        Some(next.filter(|next| next.end > found.end + 1).unwrap_or(found))
    }

    #[cold]
    fn match_at_landmark(&mut self, data: &[u8], from: usize, to: usize) -> Option<Match> {
        memchr::memchr_iter(LANDMARK, &data[from..to]).map(|index| from + index).find_map(|start| {
            let distance = self.far.swap(far_hash(data, start), start)?;
            Some(Match::at(data, start, distance)).filter(|found| found.end >= start + FAR_KEY)
        })
    }

    /// Drops the matches that a far one covers, and starts it after one that it covers only in part.
    fn take_back(&mut self, matches: &mut Vec<PackedMatch>, far: &mut Match) {
        while matches.pop_if(|last| far.start <= last.unpack().start + 3).is_some() {}
        if let Some(last) = matches.last().map(|last| last.unpack()) {
            far.start = far.start.max(last.end);
            self.recent_distances[0] = last.distance;
        }
    }
}

#[inline(always)]
fn short_hash(word: u64) -> u64 {
    hash_of(word << 24)
}

#[inline(always)]
fn far_hash(data: &[u8], at: usize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&bytes_at::<FAR_KEY>(data, at))
}
