//! Finds an earlier place where the last few items also occurred, and follows it for as long as none is better.

use std::hint::select_unpredictable;

use crate::base::memory;

const MULTIPLIER: u64 = 0x2545_f491_4f6c_dd1d;
const LONGEST_ORDER: usize = 255;

/// Hashes of the latest items in a sequence.
pub struct RecentHashes {
    prefixes: [u64; LONGEST_ORDER + 1],
    newest: u8,
}

impl RecentHashes {
    pub fn new() -> Self {
        Self { prefixes: [0; _], newest: 0 }
    }

    pub fn push(&mut self, item: u32) {
        let prefix = self.prefixes[usize::from(self.newest)].wrapping_add(u64::from(item) + 1).wrapping_mul(MULTIPLIER);
        self.newest = self.newest.wrapping_add(1);
        self.prefixes[usize::from(self.newest)] = prefix;
    }

    /// Returns the hash of the last `order` items.
    #[inline]
    pub fn hash(&self, order: u8) -> u32 {
        const POWERS: [u64; LONGEST_ORDER + 1] = {
            let (mut powers, mut order) = ([1_u64; _], 1);
            while order <= LONGEST_ORDER {
                powers[order] = powers[order - 1].wrapping_mul(MULTIPLIER);
                order += 1;
            }
            powers
        };
        let before =
            self.prefixes[usize::from(self.newest.wrapping_sub(order))].wrapping_mul(POWERS[usize::from(order)]);
        (self.prefixes[usize::from(self.newest)].wrapping_sub(before) >> 32) as u32
    }
}

/// A table entry is a position below this many bits of the hash.
const CHECK_BITS: u32 = 6;

pub struct MatchModel {
    order: u8,
    table: Vec<u32>,
    shift: u32,
    /// This is the position of the item that it expects next, which is always an earlier one.
    pub position: usize,
    /// How many items in a row have matched.
    run: u32,
}

impl MatchModel {
    pub fn new(order: u8, table_bits: u32) -> Self {
        Self { order, table: memory::table(1 << table_bits), shift: 32 - table_bits, position: 0, run: 0 }
    }

    /// Moves on once `recent` has taken an item. The next one will be at `next`.
    #[inline]
    pub fn advance(&mut self, matched: bool, recent: &RecentHashes, next: usize) {
        let run = select_unpredictable(matched, self.run + 1, 0);
        let hash = recent.hash(self.order);
        let (slot, check) = (&mut self.table[(hash >> self.shift) as usize], hash << (32 - CHECK_BITS));
        // A branch on the slot would keep the next matcher from waiting for its own at the same time.
        let jumps = (run < self.order.into()) & ((*slot ^ check) >> (32 - CHECK_BITS) == 0) & (*slot != 0);
        self.position = select_unpredictable(jumps, (*slot ^ check) as usize, self.position + 1);
        self.run = select_unpredictable(jumps, self.order.into(), run);
        *slot = check | next as u32;
    }

    /// The length of the run, on a scale from 0 to 15.
    pub fn strength(&self) -> u32 {
        (u32::BITS - self.run.leading_zeros()).min(15)
    }
}
