//! Finds matches for zstd to code, at the default level.
//!
//! Device code is near-copies, of the kernel before or of the same kernel for another GPU, with a word
//! changed here and there. So the last three distances are tried first, and far copies are looked up only
//! where a match ends. zstd's long-distance matcher hashes every byte instead, at a third of its time.

use crate::base::memory;

/// A match reaches back 128 MiB at most, as in LLVM. That leaves 5 bits of a table's slot for a tag.
pub const WINDOW_LOG: u32 = 27;
const TAG_BITS: u32 = u32::BITS - WINDOW_LOG;
const LONGEST_DISTANCE: usize = (1 << WINDOW_LOG) - 1;

/// The bytes that a far copy must have in common.
const FAR_KEY: usize = 32;
/// Where nothing matches we skip ahead, and look for far copies only at this byte. Random data and text both have it.
const LANDMARK: u8 = b'3';
/// Longer skips record too few positions to notice that the content has begun to repeat, as DWARF's ranges do.
const LONGEST_SKIP: usize = 32;

/// The last position at which each hash was seen.
struct Table {
    /// The position above a tag of more hash bits, which spares most cache misses on unrelated content.
    slots: Vec<u32>,
    shift: u32,
}

impl Table {
    fn new(log: u32) -> Self {
        Self { slots: memory::table(1 << log), shift: u64::BITS - log }
    }

    fn index(&self, hash: u64) -> usize {
        (hash >> self.shift) as usize
    }

    /// Records `position`, and returns how far back the same hash was seen. It is only a hint.
    #[inline(always)]
    fn swap(&mut self, hash: u64, position: usize) -> Option<usize> {
        let index = self.index(hash);
        let new = (position as u32) << TAG_BITS | (hash >> 36) as u32 & ((1 << TAG_BITS) - 1);
        let old = std::mem::replace(&mut self.slots[index], new);
        // Different tags leave bits that rotate to the top, out of reach.
        let distance = new.wrapping_sub(old).rotate_right(TAG_BITS) as usize;
        (distance.wrapping_sub(1) < position.min(LONGEST_DISTANCE)).then_some(distance)
    }

    #[inline(always)]
    fn prefetch(&self, hash: u64) {
        let _slot = self.slots.as_ptr().wrapping_add(self.index(hash));
        // SAFETY: every x86-64 has this instruction, and it reads nothing.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_slot.cast());
        }
    }
}

#[derive(Clone, Copy)]
pub struct Match {
    pub start: usize,
    pub end: usize,
    pub distance: usize,
}

impl Match {
    /// The match lasts as long as the bytes at `start` equal those `distance` before.
    #[inline(always)]
    fn at(data: &[u8], start: usize, distance: usize) -> Self {
        let mut end = start;
        while end + 16 <= data.len() {
            let difference = u128::from_le_bytes(bytes(data, end)) ^ u128::from_le_bytes(bytes(data, end - distance));
            if difference != 0 {
                return Self { start, end: end + difference.trailing_zeros() as usize / 8, distance };
            }
            end += 16;
        }
        while end < data.len() && data[end] == data[end - distance] {
            end += 1;
        }
        Self { start, end, distance }
    }

    #[inline(always)]
    fn extended_back(mut self, data: &[u8], limit: usize) -> Self {
        while self.start > limit && self.start >= self.distance + 8 {
            let difference = word(data, self.start - 8) ^ word(data, self.start - 8 - self.distance);
            self.start = limit.max(self.start - difference.leading_zeros() as usize / 8);
            if difference != 0 {
                break;
            }
        }
        self
    }
}

pub struct Matcher {
    /// The tables are keyed by the first 5 bytes, the first 8, and the first [`FAR_KEY`].
    short: Table,
    middle: Table,
    far: Table,
    recent_distances: [usize; 3],
}

impl Matcher {
    pub fn new(content_size: usize) -> Self {
        Self {
            short: Table::new(15),
            middle: Table::new(17),
            // A larger table than this misses the cache so often that the search takes twice as long.
            far: Table::new(content_size.max(1).ilog2().saturating_sub(8).clamp(15, 18)),
            recent_distances: [4, 8, 1],
        }
    }

    /// The matches from `from` to the end of `data`, in order. Earlier calls must have covered what precedes it.
    pub fn parse(&mut self, data: &[u8], from: usize) -> Vec<Match> {
        let mut matches = Vec::with_capacity((data.len() - from) / 16);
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
            matches.push(found);
            let [last, second, third] = self.recent_distances;
            if found.distance != last {
                self.recent_distances = [found.distance, last, if found.distance == second { third } else { second }];
            }
            self.remember(word(data, position + 2), position + 2);
            (position, literals_start) = (found.end, found.end);
            if position >= limit {
                break;
            }
            // What differs from one earlier place is often what the next copy has too.
            self.remember(word(data, position - 2), position - 2);
            let hash = far_hash(data, position);
            self.far.prefetch(hash);
            far_probe = Some((position, hash));
        }
        matches
    }

    /// Records the word at `position`, and returns the distances to its short and middle candidates.
    #[inline(always)]
    fn remember(&mut self, here: u64, position: usize) -> (Option<usize>, Option<usize>) {
        (self.short.swap(mix(here << 24), position), self.middle.swap(mix(here), position))
    }

    /// A repeated distance is nearly free to code, so a new one has to reach clearly further.
    #[inline(always)]
    fn near_match(&mut self, data: &[u8], position: usize) -> Option<Match> {
        let (short, middle) = self.remember(word(data, position), position);
        let [last, second, third] = self.recent_distances;
        let repeats = |start: usize, distance: usize| bytes::<4>(data, start) == bytes(data, start - distance);
        if repeats(position + 1, last) {
            let repeat = Match::at(data, position + 1, last);
            let other =
                middle.filter(|_| repeat.end - position <= 32).map(|distance| Match::at(data, position, distance));
            return Some(other.filter(|other| other.end > repeat.end + 5).unwrap_or(repeat));
        }
        if let Some(distance) = [second, third].into_iter().find(|&distance| repeats(position, distance)) {
            return Some(Match::at(data, position, distance));
        }
        if let Some(distance) = middle
            && let found = Match::at(data, position, distance)
            && found.end >= position + 8
        {
            let after_changed_word = repeats(position + 4, last).then(|| Match::at(data, position + 4, last));
            return Some(after_changed_word.filter(|repeat| repeat.end >= found.end).unwrap_or(found));
        }
        let found = Some(Match::at(data, position, short?)).filter(|found| found.end >= position + 4)?;
        let next = self.middle.swap(mix(word(data, position + 1)), position + 1);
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
    fn take_back(&mut self, matches: &mut Vec<Match>, far: &mut Match) {
        while matches.pop_if(|last| far.start <= last.start + 3).is_some() {}
        if let Some(last) = matches.last() {
            far.start = far.start.max(last.end);
            self.recent_distances[0] = last.distance;
        }
    }
}

#[inline(always)]
fn bytes<const N: usize>(data: &[u8], at: usize) -> [u8; N] {
    data[at..at + N].try_into().expect("the slice has N bytes")
}

#[inline(always)]
fn word(data: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes(data, at))
}

#[inline(always)]
fn mix(value: u64) -> u64 {
    value.wrapping_mul(0x9e37_79b1_85eb_ca87)
}

#[inline(always)]
fn far_hash(data: &[u8], at: usize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&bytes::<FAR_KEY>(data, at))
}
