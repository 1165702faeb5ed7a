//! Two facts about LLVM bitcode: which release wrote it, and which symbols it defines.
//!
//! After the magic come blocks of bits, least significant first, each of which starts with its length.
//! The identification block holds a string such as `LLVM22.1.8`, in 6-bit characters or unabbreviated.
//! The symbol table and the string table are blocks of one blob each.

use super::span;

pub const MAGIC: &[u8] = b"BC\xc0\xde";

const ENTER_SUBBLOCK: u32 = 1;
const DEFINE_ABBREVIATION: u32 = 2;
const UNABBREVIATED_RECORD: u32 = 3;
const IDENTIFICATION_BLOCK: u32 = 13;
const STRING_TABLE_BLOCK: u32 = 23;
const SYMBOL_TABLE_BLOCK: u32 = 25;
const CHAR6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

/// The major version of the LLVM that wrote the file beginning with `head`. 64 bytes are enough.
pub fn producer_release(head: &[u8]) -> Option<u32> {
    let mut bits = BitReader { bytes: head.strip_prefix(MAGIC)?, position: 0 };
    let BitstreamBlock { id: IDENTIFICATION_BLOCK, id_width, .. } = bits.enter_block()? else { return None };
    let id = bits.start_record(id_width)?;
    let length = bits.variable(6)?;
    let producer: String = (0..length)
        .map_while(|_| match id {
            UNABBREVIATED_RECORD => char::from_u32(bits.variable(6)?),
            _ => Some(char::from(CHAR6[bits.fixed(6)? as usize])),
        })
        .collect();
    producer.strip_prefix("LLVM")?.split_once('.')?.0.parse().ok()
}

/// The names that an archive's index lists for this file, or `None` if it has no symbol table.
pub fn defined_symbols(data: &[u8]) -> Option<Vec<&[u8]>> {
    // The layout is that of LLVM's `irsymtab::storage`.
    const SYMBOLS_RANGE: usize = 28;
    const SYMBOL_SIZE: u64 = 24;
    const FLAGS: usize = 20;
    const UNDEFINED: u64 = 1 << 3;
    const GLOBAL: u64 = 1 << 10;
    const FORMAT_SPECIFIC: u64 = 1 << 11;
    let word = |bytes: &[u8], at: usize| Some(u64::from(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
    let (table, strings) = (blob(data, SYMBOL_TABLE_BLOCK)?, blob(data, STRING_TABLE_BLOCK)?);
    span(table, word(table, SYMBOLS_RANGE)?, word(table, SYMBOLS_RANGE + 4)? * SYMBOL_SIZE)?
        .chunks_exact(SYMBOL_SIZE as usize)
        .filter(|symbol| {
            word(symbol, FLAGS).is_some_and(|flags| flags & (UNDEFINED | GLOBAL | FORMAT_SPECIFIC) == GLOBAL)
        })
        .map(|symbol| span(strings, word(symbol, 0)?, word(symbol, 4)?))
        .collect()
}

/// The bytes in the top-level block that has this ID.
fn blob(data: &[u8], block_id: u32) -> Option<&[u8]> {
    let mut bits = BitReader { bytes: data.strip_prefix(MAGIC)?, position: 0 };
    loop {
        let block = bits.enter_block()?;
        if block.id == block_id {
            bits.start_record(block.id_width)?;
            let length = bits.variable(6)?;
            return span(bits.bytes, bits.position.next_multiple_of(32) as u64 / 8, length.into());
        }
        bits.position = block.end * 8;
    }
}

struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

struct BitstreamBlock {
    id: u32,
    id_width: u32,
    /// This counts bytes, not bits.
    end: usize,
}

impl BitReader<'_> {
    /// Reads the header of a block at the top level.
    fn enter_block(&mut self) -> Option<BitstreamBlock> {
        if self.fixed(2)? != ENTER_SUBBLOCK {
            return None;
        }
        let (id, id_width) = (self.variable(8)?, self.variable(4)?);
        self.position = self.position.next_multiple_of(32);
        let words = self.fixed(32)? as usize;
        Some(BitstreamBlock { id, id_width, end: self.position / 8 + words * 4 })
    }

    /// Steps to the operands of a block's first record, past the abbreviation that LLVM defines for it.
    fn start_record(&mut self, id_width: u32) -> Option<u32> {
        let mut id = self.fixed(id_width)?;
        if id == DEFINE_ABBREVIATION {
            for _ in 0..self.variable(5)? {
                let is_literal = self.fixed(1)? == 1;
                if is_literal { self.variable(8) } else { self.fixed(3) }?;
            }
            id = self.fixed(id_width)?;
        }
        if id == UNABBREVIATED_RECORD {
            self.variable(6)?; // The record's code.
        }
        Some(id)
    }

    fn fixed(&mut self, width: u32) -> Option<u32> {
        (0..width).try_fold(0, |value, bit| {
            let set = self.bytes.get(self.position / 8)? >> (self.position % 8) & 1;
            self.position += 1;
            Some(value | u32::from(set).checked_shl(bit)?)
        })
    }

    /// Reads a number made of chunks of `width` bits, each with a top bit that says whether another follows.
    fn variable(&mut self, width: u32) -> Option<u32> {
        let more = 1 << (width - 1);
        let (mut value, mut shift) = (0, 0);
        loop {
            let chunk = self.fixed(width)?;
            value |= (chunk & !more).checked_shl(shift)?;
            if chunk & more == 0 {
                return Some(value);
            }
            shift += width - 1;
        }
    }
}
