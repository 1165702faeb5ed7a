//! ELF's two symbol hash tables, built from the hashes of the symbols' names.

/// `header` is the number of buckets, the first hashed symbol, the words of the Bloom filter and its shift.
pub fn gnu_hash_table(header: [u32; 4], hashes: &[u32]) -> Vec<u8> {
    let [bucket_count, first_index, bloom_size, shift] = header;
    let mut bloom = vec![0u64; bloom_size as usize];
    let mut buckets = vec![0; bucket_count as usize];
    let mut chains = Vec::with_capacity(hashes.len());
    for bucket in hashes.chunk_by(|a, b| a % bucket_count == b % bucket_count) {
        buckets[(bucket[0] % bucket_count) as usize] = first_index + chains.len() as u32;
        for (position, &hash) in bucket.iter().enumerate() {
            bloom[(hash / 64 % bloom_size) as usize] |= 1 << (hash % 64) | 1 << ((hash >> shift) % 64);
            chains.push(hash & !1 | u32::from(position + 1 == bucket.len()));
        }
    }
    let bloom = bloom.into_iter().flat_map(|word| [word as u32, (word >> 32) as u32]);
    header.into_iter().chain(bloom).chain(buckets).chain(chains).flat_map(u32::to_le_bytes).collect()
}

/// `hashes` leaves out the null symbol.
pub fn sysv_hash_table(bucket_count: u32, hashes: &[u32]) -> Vec<u8> {
    let (mut buckets, mut chains) = (vec![0; bucket_count as usize], vec![0]);
    for (index, hash) in (1..).zip(hashes) {
        chains.push(std::mem::replace(&mut buckets[(hash % bucket_count) as usize], index));
    }
    [bucket_count, chains.len() as u32].into_iter().chain(buckets).chain(chains).flat_map(u32::to_le_bytes).collect()
}
