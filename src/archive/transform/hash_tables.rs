//! ELF's two hash tables, as version 1 of the archive derives them.
//!
//! The linker has builders of its own. Those may change with lld, and these must never change.

/// A `.gnu.hash` section: the header, a Bloom filter, each bucket's first symbol, and each symbol's hash,
/// whose lowest bit marks the end of a bucket.
///
/// The header is the number of buckets, the first hashed symbol's index, the number of Bloom words and the
/// Bloom shift. The two numbers must be above 0, and the shift below 32. `hashes` are in `.dynsym`'s order.
pub fn gnu_hash_table(header: [u32; 4], hashes: &[u32]) -> Vec<u8> {
    let [bucket_count, first_index, bloom_words, shift] = header;
    let mut bloom = vec![0u64; bloom_words as usize];
    let mut buckets = vec![0; bucket_count as usize];
    let mut chains = Vec::with_capacity(hashes.len());
    for bucket in hashes.chunk_by(|a, b| a % bucket_count == b % bucket_count) {
        buckets[(bucket[0] % bucket_count) as usize] = first_index.wrapping_add(chains.len() as u32);
        for (position, hash) in bucket.iter().enumerate() {
            bloom[(hash / 64 % bloom_words) as usize] |= 1 << (hash % 64) | 1 << ((hash >> shift) % 64);
            chains.push(hash & !1 | u32::from(position + 1 == bucket.len()));
        }
    }
    let bloom = bloom.into_iter().flat_map(|word| [word as u32, (word >> 32) as u32]);
    header.into_iter().chain(bloom).chain(buckets).chain(chains).flat_map(u32::to_le_bytes).collect()
}

/// A `.hash` section: two counts, each bucket's last symbol, and for each symbol the one before it in its bucket.
///
/// `bucket_count` must be above 0. `hashes` are those of the symbols after the null one.
pub fn sysv_hash_table(bucket_count: u32, hashes: &[u32]) -> Vec<u8> {
    let mut buckets = vec![0; bucket_count as usize];
    let mut chains = vec![0];
    for (index, hash) in (1..).zip(hashes) {
        chains.push(std::mem::replace(&mut buckets[(hash % bucket_count) as usize], index));
    }
    [bucket_count, chains.len() as u32].into_iter().chain(buckets).chain(chains).flat_map(u32::to_le_bytes).collect()
}
