//! The tables that a linker computes from the symbols, which need not be stored if we compute the same bytes.

use anyhow::{Context, Result, ensure};
use object::{LittleEndian as LE, elf};

use super::super::streams::{Stream, Streams};
use super::super::wire::StreamWriter;
use super::hash_tables::{gnu_hash_table, sysv_hash_table};
use super::part::{Part, Transform};
use super::symbols::{SYMBOL_SIZE, SymbolEntry, SymbolTableRanges};

/// Tries each derivation. Where the result differs from the file, dynamic symbols become a part of ordinary symbols,
/// and a hash table is dropped from the parts, so that it is stored as plain bytes.
pub fn keep_derivable(piece: &[u8], mut parts: Vec<Part>) -> Vec<Part> {
    let mut table = SymbolTableRanges::default();
    parts.retain_mut(|part| {
        let bytes = &piece[part.range.clone()];
        match part.transform {
            Transform::GnuHash | Transform::SysvHash => {
                let header = bytes.get(..hash_header_size(part));
                return header
                    .and_then(|header| hash_table(piece, &table, part, header))
                    .is_some_and(|made| made == bytes);
            }
            Transform::DynamicSymbols => {
                let made = dynamic_symbols(piece, &table, part.argument);
                if !made.is_ok_and(|(entries, strings)| entries == bytes && strings == piece[part.strings.clone()]) {
                    part.transform = Transform::Symbols;
                }
            }
            Transform::Symbols => {}
            _ => return true,
        }
        table = SymbolTableRanges::of(part);
        true
    });
    parts
}

/// `.dynsym` and `.dynstr` as lld makes them: the names of the global symbols in their order, and their entries with the
/// undefined ones first and the rest sorted by GNU hash bucket.
pub fn dynamic_symbols(piece: &[u8], all: &SymbolTableRanges, buckets: u64) -> Result<(Vec<u8>, Vec<u8>)> {
    let buckets = u32::try_from(buckets).ok().filter(|&buckets| buckets > 0).context("symbols have no buckets")?;
    let globals: Vec<SymbolEntry> =
        all.entries(piece).iter().filter(|entry| entry.st_bind() != elf::STB_LOCAL).copied().collect();
    let names = all.names(piece, &globals)?;
    ensure!(names.iter().map(|name| name.len()).sum::<usize>() <= piece.len(), "symbols share too many names");
    let mut strings = vec![0];
    let mut entries = Vec::new();
    for (mut entry, name) in globals.into_iter().zip(names) {
        entry.st_name.set(LE, strings.len() as u32);
        strings.put_terminated(name);
        entries.push(((entry.st_shndx.get(LE) != elf::SHN_UNDEF).then(|| elf::gnu_hash(name) % buckets), entry));
    }
    entries.sort_by_key(|&(bucket, _)| bucket);
    let mut bytes = vec![0; SYMBOL_SIZE];
    entries.iter().for_each(|(_, entry)| bytes.extend_from_slice(object::bytes_of(entry)));
    Ok((bytes, strings))
}

/// Returns the size of a hash table's header. It holds the linker's choices, so it is stored.
pub fn hash_header_size(part: &Part) -> usize {
    if part.transform == Transform::GnuHash { 16 } else { 4 }
}

pub fn encode_hash_header(bytes: &[u8], part: &Part, streams: &mut Streams) {
    streams[Stream::Layout].extend_from_slice(&bytes[..hash_header_size(part)]);
}

pub fn hash_table(piece: &[u8], symbols: &SymbolTableRanges, part: &Part, header: &[u8]) -> Option<Vec<u8>> {
    let header: Vec<u32> = header.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let fits = |count: u32| (1..=part.range.len() / 4).contains(&(count as usize));
    let hashes = |first: u32, hash: fn(&[u8]) -> u32| {
        let names = symbols.names(piece, symbols.entries(piece).get(first as usize..)?).ok()?;
        Some(names.into_iter().map(hash).collect::<Vec<u32>>())
    };
    match header[..] {
        [buckets, first, bloom, shift] if fits(buckets) && fits(bloom) && shift < 32 => {
            Some(gnu_hash_table([buckets, first, bloom, shift], &hashes(first, elf::gnu_hash)?))
        }
        [buckets] if fits(buckets) => Some(sysv_hash_table(buckets, &hashes(1, elf::hash)?)),
        _ => None,
    }
}
