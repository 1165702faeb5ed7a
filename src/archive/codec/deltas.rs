//! Replaces each instruction's operands by their difference from the last instruction with that opcode.
//!
//! Unrolled code repeats a pattern with rising registers and offsets, and similar kernels differ in where their
//! registers start. As differences, both become the exact repeats that LZMA finds.

use super::EncodingFamily;

const SLOT_BITS: u32 = 14;

pub fn apply(family: EncodingFamily, code: &mut [u8]) {
    walk(family, code, |stored, last, fixed| (subtract(stored, last, fixed), stored));
}

pub fn undo(family: EncodingFamily, code: &mut [u8]) {
    walk(family, code, |stored, last, fixed| {
        let word = add(stored, last, fixed);
        (word, word)
    });
}

/// Adds as if the `fixed` bits were not there: carries pass over them, and they keep their value in `word`.
fn add(word: u32, last: u32, fixed: u32) -> u32 {
    word & fixed | (word | fixed).wrapping_add(last & !fixed) & !fixed
}

fn subtract(word: u32, last: u32, fixed: u32) -> u32 {
    word & fixed | (word & !fixed).wrapping_sub(last & !fixed) & !fixed
}

/// `change` takes a word, the last one in that position of that opcode, and the opcode's bits.
/// It returns what to store in place of the word, and the word as the GPU sees it.
fn walk(family: EncodingFamily, code: &mut [u8], change: impl Fn(u32, u32, u32) -> (u32, u32)) {
    let mut history = vec![[0; 3]; 1 << SLOT_BITS];
    let mut words = code.as_chunks_mut::<4>().0.iter_mut();
    let step = |word: &mut [u8; 4], last: &mut u32, fixed: u32| {
        let stored;
        (stored, *last) = change(u32::from_le_bytes(*word), *last, fixed);
        *word = stored.to_le_bytes();
    };
    while let Some(first) = words.next() {
        let mask = family.opcode_mask(u32::from_le_bytes(*first));
        let slot = (u32::from_le_bytes(*first) & mask).wrapping_mul(0x9e37_79b1) >> (32 - SLOT_BITS);
        let last = &mut history[slot as usize];
        step(first, &mut last[0], mask);
        if let Some(second) = family.has_second_word(last[0]).then(|| words.next()).flatten() {
            step(second, &mut last[1], 0);
            if let Some(third) = family.has_third_word(last[0], last[1]).then(|| words.next()).flatten() {
                step(third, &mut last[2], 0);
            }
        }
    }
}
