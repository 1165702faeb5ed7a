//! The code seen so far, and the instructions that it suggests will come next.
//!
//! Matchers follow earlier places that had the same instructions, the same strides (operands less those of the last
//! instruction with that operation) or just the same opcodes. Each suggests what came next there, both as it was and
//! by its stride. One more candidate takes the instruction of the best aligned kernel and renames its registers.

use std::hint::select_unpredictable;

use super::super::instruction::OperandField;
use super::matcher::{MatchModel, RecentHashes};
use super::operations::Operations;
use super::{fold, hash, table_bits};
use crate::base::memory;

#[derive(Clone, Copy)]
enum View {
    Exact,
    Strides,
    Opcodes,
}

const MATCHERS: [(View, u8); 6] = [
    (View::Opcodes, 16),
    (View::Exact, 6),
    (View::Strides, 8),
    (View::Opcodes, 3),
    (View::Strides, 2),
    (View::Exact, 1),
];
/// The matcher that keeps to a similar kernel even where operands differ.
const ALIGNED: usize = 0;
pub const CANDIDATES: usize = 2 * MATCHERS.len() + 1;

#[derive(Clone, Copy, Default)]
pub struct Instruction {
    pub operation: u16,
    pub operands: u64,
}

/// Unlike a derived one, it has no branch.
impl PartialEq for Instruction {
    fn eq(&self, other: &Self) -> bool {
        (self.operands ^ other.operands) | u64::from(self.operation ^ other.operation) == 0
    }
}

impl Instruction {
    pub fn hash(self) -> u32 {
        fold(self.operands).wrapping_add(self.operation.into())
    }
}

#[derive(Clone, Copy, Default)]
struct SeenInstruction {
    operands: u64,
    stride: u64,
    operation: u16,
    /// Which candidates were right.
    hits: u16,
    /// Whether it, and those that it was expected to repeat, came as a surprise.
    volatility: u8,
    /// Whether its operation, and each of its operands, differed from the aligned one's.
    changes: u8,
}

pub struct Candidates {
    pub all: [Instruction; CANDIDATES],
    /// Where each one's chance is kept, and that chance.
    slots: [u16; CANDIDATES],
    chances: [u16; CANDIDATES],
    pub best: usize,
    /// The chance of the best, on a scale from 0 to 31.
    pub trust: u32,
    pub volatility: u32,
}

impl Candidates {
    pub fn expected(&self) -> Instruction {
        self.all[self.best]
    }

    /// Returns a bit for each candidate that passes the test.
    #[inline]
    pub fn mask(&self, test: impl Fn(Instruction) -> bool) -> u32 {
        (0..CANDIDATES).fold(0, |mask, index| mask | u32::from(test(self.all[index])) << index)
    }

    pub fn most_trusted(&self, mask: u32) -> Option<usize> {
        // Of those with the highest chance, this is the last.
        let rank = |index: usize| (mask >> index & 1) * (u32::from(self.chances[index]) << 4 | index as u32);
        (mask != 0).then(|| ((0..CANDIDATES).map(rank).max().unwrap_or(0) & 15) as usize)
    }
}

pub struct History {
    records: Vec<SeenInstruction>,
    pub exact: RecentHashes,
    pub strides: RecentHashes,
    pub opcodes: RecentHashes,
    matchers: [MatchModel; MATCHERS.len()],
    /// Each candidate has a bit for each of the last instructions that it got right.
    pub hits: [u32; CANDIDATES],
    /// Each operation remembers whether its last uses were as expected, and which candidates got the last right.
    pub outcomes: [u8; 1024],
    last_hits: [u16; 1024],
    chances: Vec<[u16; 1 << 14]>,
    /// For an operand of the aligned kernel, this holds the bits in which this kernel last differed from it.
    renames: Vec<u16>,

    /// The last registers that were written.
    pub registers: [u32; 2],
}

impl History {
    pub fn new(words: usize) -> Self {
        let mut records = Vec::with_capacity(words + 1);
        memory::prefer_huge_pages(records.as_ptr() as *const u8, words * size_of::<SeenInstruction>());
        records.push(SeenInstruction::default());
        Self {
            records,
            exact: RecentHashes::new(),
            strides: RecentHashes::new(),
            opcodes: RecentHashes::new(),
            matchers: MATCHERS.map(|(_, order)| MatchModel::new(order, table_bits(words, 21))),
            hits: [0; _],
            outcomes: [0; _],
            last_hits: [0; _],
            chances: vec![[1 << 15; _]; CANDIDATES],
            renames: vec![0; 1 << 16],

            registers: [0; _],
        }
    }

    fn record(&self, matcher: usize) -> &SeenInstruction {
        &self.records[self.matchers[matcher].position]
    }

    pub fn aligned(&self) -> Instruction {
        Instruction { operation: self.record(ALIGNED).operation, operands: self.record(ALIGNED).operands }
    }

    pub fn aligned_volatility(&self) -> u32 {
        self.record(ALIGNED).volatility.into()
    }

    pub fn aligned_changes(&self) -> u32 {
        self.record(ALIGNED).changes.into()
    }

    pub fn strength(&self, matcher: usize) -> u32 {
        self.matchers[matcher].strength()
    }

    pub fn strengths(&self) -> u32 {
        (0..3).fold(0, |all, matcher| all << 3 | (self.strength(matcher) / 2))
    }

    pub fn renamed(&self, operation: u32, field: OperandField, value: u32) -> u32 {
        value ^ u32::from(self.renames[rename_slot(operation, field, value)])
    }

    #[inline]
    pub fn candidates(&self, operations: &Operations) -> Candidates {
        let mut all = [self.aligned(); CANDIDATES];
        for matcher in 0..MATCHERS.len() {
            let &SeenInstruction { operation, operands, stride, .. } = self.record(matcher);
            let known = &operations.all[usize::from(operation)];
            all[2 * matcher] = Instruction { operation, operands };
            all[2 * matcher + 1] =
                Instruction { operation, operands: known.last.wrapping_add(stride) & known.operand_mask };
        }
        let aligned = self.aligned();
        let known = &operations.all[usize::from(aligned.operation)];
        let rename = |&field: &OperandField| {
            u64::from(self.renamed(aligned.operation.into(), field, field.of(aligned.operands))) << field.shift
                & field.mask()
        };
        all[CANDIDATES - 1].operands =
            known.fields.iter().map(rename).fold(0, |all, field| all | field) & known.operand_mask;

        let marks = all.map(Instruction::hash);
        let (mut slots, mut chances) = ([0; CANDIDATES], [0_u16; CANDIDATES]);
        for index in 0..CANDIDATES {
            let matcher = index / 2 % MATCHERS.len();
            let support = marks.iter().filter(|&&other| other == marks[index]).count() as u32;
            let was_right = |hits: u16| u32::from(hits >> index & 1);
            let last_hits = self.last_hits[usize::from(all[index].operation) % self.last_hits.len()];
            let hits = self.hits[index];
            let record = (hits & 7) << 2 | ((hits >> 3 & 0xffff).count_ones().saturating_sub(1) / 5);
            let slot = (support * 32 + record) * 32
                + (self.strength(matcher) / 2) * 4
                + was_right(last_hits) * 2
                + was_right(self.record(ALIGNED).hits);
            slots[index] = slot as u16;
            chances[index] = self.chances[index][slot as usize];
        }
        // Of those with the highest chance, this is the first.
        let ranked = (0..CANDIDATES).map(|index| u32::from(chances[index]) << 4 | (15 - index as u32));
        let best = 15 - (ranked.max().unwrap_or(15) & 15) as usize;
        let doubt = u32::from(!chances[best]) + 1;
        let trust = 32 - (doubt * (doubt / 2 + 1)).ilog2().clamp(1, 31);
        let volatility = self.record(best / 2 % MATCHERS.len()).volatility.into();
        Candidates { all, slots, chances, best, trust, volatility }
    }

    #[inline]
    pub fn learn(&mut self, actual: Instruction, candidates: &Candidates, operations: &mut Operations) {
        let hits = candidates.mask(|candidate| candidate == actual);
        for index in 0..CANDIDATES {
            let is_hit = hits >> index & 1;
            self.hits[index] = self.hits[index] << 1 | is_hit;
            let chance = &mut self.chances[index][usize::from(candidates.slots[index])];
            *chance = select_unpredictable(is_hit == 1, *chance + (!*chance >> 6), *chance - (*chance >> 6));
        }
        let is_surprise = u8::from(actual != candidates.expected());
        let outcomes = &mut self.outcomes[usize::from(candidates.expected().operation) % 1024];
        *outcomes = *outcomes << 1 | is_surprise;
        self.last_hits[usize::from(actual.operation) % 1024] = hits as u16;

        let (aligned, operation) = (self.aligned(), &mut operations.all[usize::from(actual.operation)]);
        let mut changes = 1;
        if aligned.operation == actual.operation {
            changes = 0;
            if hits >> (CANDIDATES - 1) == 0 || aligned != actual {
                for (index, &field) in operation.fields.iter().enumerate() {
                    let (old, new) = (field.of(aligned.operands), field.of(actual.operands));
                    self.renames[rename_slot(actual.operation.into(), field, old)] = (old ^ new) as u16;
                    changes |= u8::from(old != new) << (1 + index % 7);
                }
            }
        }
        if let Some(field) = operation.fields.iter().rfind(|field| field.register_base.is_some()) {
            self.registers = [field.of(actual.operands) + field.register_base.unwrap_or(0), self.registers[0]];
        }
        let stride = actual.operands.wrapping_sub(operation.last);
        operation.before_last = std::mem::replace(&mut operation.last, actual.operands);
        let volatility = (candidates.volatility as u8) << 1 | is_surprise;
        let Instruction { operation, operands } = actual;
        self.records.push(SeenInstruction { operands, stride, operation, hits: hits as u16, volatility, changes });

        self.exact.push(actual.hash());
        self.strides.push(Instruction { operation, operands: stride }.hash());
        self.opcodes.push(operation.into());
        for (index, (matcher, (view, _))) in self.matchers.iter_mut().zip(MATCHERS).enumerate() {
            let (matched, recent) = match view {
                View::Exact => (hits >> (2 * index) & 1 == 1, &self.exact),
                View::Strides => (hits >> (2 * index + 1) & 1 == 1, &self.strides),
                View::Opcodes => (candidates.all[2 * index].operation == operation, &self.opcodes),
            };
            matcher.advance(matched, recent, self.records.len());
        }
    }
}

/// A register is renamed alike wherever it occurs. Other operands are kept apart by their place.
fn rename_slot(operation: u32, field: OperandField, value: u32) -> usize {
    match field.register_base {
        Some(base) => (base + value) as usize,
        None => (hash([operation, field.shift, value]) >> 16 | 512) as usize,
    }
}
