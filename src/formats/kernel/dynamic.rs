//! The tables through which a loader finds a shared object's symbols, sized and ordered as by lld.

use object::elf;
use rayon::prelude::*;

use super::link::Link;
use super::{LE, Symbol};

/// The second bit that a name sets in the Bloom filter comes from its hash, shifted this far.
const BLOOM_SHIFT: u32 = 26;
const BLOOM_BITS_PER_SYMBOL: usize = 12;
const SYMBOLS_PER_BUCKET: usize = 4;

struct Entry {
    /// The symbol's position among the link's globals.
    global: usize,
    gnu_hash: u32,
    sysv_hash: u32,
}

/// The order of `.dynsym`: undefined symbols, then the defined ones by their `.gnu.hash` bucket.
pub(super) struct DynamicSymbols {
    entries: Vec<Entry>,
    undefined: usize,
    buckets: u32,
}

impl DynamicSymbols {
    pub fn new(link: &Link) -> Self {
        let globals = &link.globals.all;
        let entries = globals.par_iter().enumerate().map(|(global, symbol)| {
            let name = link.names.get(symbol.row.st_name.get(LE));
            Entry { global, gnu_hash: elf::gnu_hash(name), sysv_hash: elf::hash(name) }
        });
        let mut entries: Vec<Entry> = entries.collect();
        let undefined = globals.iter().filter(|global| !global.is_defined()).count();
        let buckets = ((globals.len() - undefined) / SYMBOLS_PER_BUCKET).max(1) as u32;
        entries.sort_by_cached_key(|entry| globals[entry.global].is_defined().then_some(entry.gnu_hash % buckets));
        Self { entries, undefined, buckets }
    }

    /// The rows of `.dynsym` after the null one, from those of the globals in link order.
    pub fn sorted(&self, rows: &[Symbol]) -> Vec<Symbol> {
        self.entries.iter().map(|entry| rows[entry.global]).collect()
    }

    /// A header, a Bloom filter, each bucket's first symbol, and each defined symbol's hash, whose
    /// lowest bit marks the end of a bucket.
    pub fn gnu_hash_table(&self) -> Vec<u8> {
        let defined = &self.entries[self.undefined..];
        let first_index = self.undefined as u32 + 1;
        let mut bloom = vec![0u64; (defined.len() * BLOOM_BITS_PER_SYMBOL / 64 + 1).next_power_of_two()];
        let mut buckets = vec![0; self.buckets as usize];
        let mut chains = Vec::with_capacity(defined.len());
        for bucket in defined.chunk_by(|a, b| a.gnu_hash % self.buckets == b.gnu_hash % self.buckets) {
            buckets[(bucket[0].gnu_hash % self.buckets) as usize] = first_index + chains.len() as u32;
            for (position, &Entry { gnu_hash, .. }) in bucket.iter().enumerate() {
                let word = gnu_hash as usize / 64 % bloom.len();
                bloom[word] |= 1 << (gnu_hash % 64) | 1 << ((gnu_hash >> BLOOM_SHIFT) % 64);
                chains.push(gnu_hash & !1 | u32::from(position + 1 == bucket.len()));
            }
        }
        let header = [self.buckets, first_index, bloom.len() as u32, BLOOM_SHIFT];
        let bloom = bloom.into_iter().flat_map(|word| [word as u32, (word >> 32) as u32]);
        header.into_iter().chain(bloom).chain(buckets).chain(chains).flat_map(u32::to_le_bytes).collect()
    }

    /// Two counts, each bucket's last symbol, and for each symbol the one before it in its bucket.
    pub fn sysv_hash_table(&self) -> Vec<u8> {
        let count = self.entries.len() + 1;
        let mut buckets = vec![0; count];
        let mut chains = vec![0; count];
        for (index, entry) in (1..).zip(&self.entries) {
            chains[index as usize] = std::mem::replace(&mut buckets[entry.sysv_hash as usize % count], index);
        }
        [count as u32; 2].into_iter().chain(buckets).chain(chains).flat_map(u32::to_le_bytes).collect()
    }
}
