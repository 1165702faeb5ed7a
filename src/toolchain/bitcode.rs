//! Which LLVM wrote a bitcode file. An older LLVM cannot read it.
//!
//! After the magic comes a stream of bits, least significant first. It opens with the identification block, whose
//! first record is a string such as `LLVM22.1.8`. LLVM writes that record through an abbreviation of 6-bit
//! characters, or unabbreviated when the string has other characters.

use super::link_line::LinkLine;
use super::peek::first_object_head;

pub const MAGIC: &[u8] = b"BC\xc0\xde";

const ENTER_SUBBLOCK: u32 = 1;
const DEFINE_ABBREVIATION: u32 = 2;
const UNABBREVIATED_RECORD: u32 = 3;
const IDENTIFICATION_BLOCK: u32 = 13;
const CHAR6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

/// The newest LLVM release among the writers of a link's bitcode. An archive is judged by its first member.
pub fn newest_producer(line: &LinkLine) -> Option<u32> {
    line.inputs().filter_map(|(_, path)| producer_release(&first_object_head(path))).max()
}

/// The major version of the LLVM that wrote the file beginning with `head`. 64 bytes are enough.
pub fn producer_release(head: &[u8]) -> Option<u32> {
    let mut bits = Bits { bytes: head.strip_prefix(MAGIC)?, position: 0 };
    if bits.fixed(2)? != ENTER_SUBBLOCK || bits.variable(8)? != IDENTIFICATION_BLOCK {
        return None;
    }
    let id_width = bits.variable(4)?;
    bits.position = bits.position.next_multiple_of(32) + 32; // The block's length.

    let mut id = bits.fixed(id_width)?;
    if id == DEFINE_ABBREVIATION {
        for _ in 0..bits.variable(5)? {
            let is_literal = bits.fixed(1)? == 1;
            if is_literal {
                bits.variable(8)?
            } else {
                bits.fixed(3)?
            };
        }
        id = bits.fixed(id_width)?;
    }
    if id == UNABBREVIATED_RECORD {
        bits.variable(6)?; // The record's code.
    }
    let length = bits.variable(6)?;
    let producer: String = (0..length)
        .map_while(|_| match id {
            UNABBREVIATED_RECORD => char::from_u32(bits.variable(6)?),
            _ => Some(char::from(CHAR6[bits.fixed(6)? as usize])),
        })
        .collect();
    producer.strip_prefix("LLVM")?.split_once('.')?.0.parse().ok()
}

struct Bits<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Bits<'_> {
    fn fixed(&mut self, width: u32) -> Option<u32> {
        (0..width).try_fold(0, |value, bit| {
            let set = self.bytes.get(self.position / 8)? >> (self.position % 8) & 1;
            self.position += 1;
            Some(value | u32::from(set).checked_shl(bit)?)
        })
    }

    /// Chunks of `width` bits, each with a top bit that says whether another follows.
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
