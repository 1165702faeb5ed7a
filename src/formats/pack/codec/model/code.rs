//! A model of AMDGPU code that predicts each instruction from earlier kernels.
//!
//! [`Past`] offers a few whole instructions as candidates. One decision says whether the most trusted of them is right,
//! as it nearly always is. Otherwise the operation and then each operand is coded, with the candidates as guesses.

use super::super::Family;
use super::coder::{Coder, Decoder, Encoder};
use super::operations::{Form, Operations, instructions};
use super::past::{CANDIDATES, Candidates, Instruction, Past};
use super::predictor::{Guess, Predictor};
use super::{fold, hash, table_bits};

/// `code` must be whole words.
pub fn compress_code(family: Family, code: &[u8]) -> Vec<u8> {
    let (mut model, mut encoder) = (Model::new(family, code.len()), Encoder::new());
    for (form, operands) in instructions(family, code) {
        let instruction = Instruction { operation: model.operations.number_of(form), operands };
        model.code(&mut encoder, instruction, form).expect("no family has too many operations");
    }
    encoder.finish()
}

pub fn decompress_code(family: Family, compressed: &[u8], mut output: &mut [u8]) -> Option<()> {
    let (mut model, mut decoder) = (Model::new(family, output.len()), Decoder::new(compressed));
    while !output.is_empty() {
        let instruction =
            model.code(&mut decoder, Instruction::default(), Form::BARE_WORD).filter(|_| !decoder.is_lost())?;
        let form = model.operations.all[usize::from(instruction.operation)].form;
        let size = 4 * form.words.max(1) as usize;
        let bytes = (instruction.operands | u64::from(form.opcode)).to_le_bytes();
        output.split_off_mut(..size)?.copy_from_slice(&bytes[..size]);
    }
    Some(())
}

struct Model {
    operations: Operations,
    past: Past,
    /// A bit for each of the last instructions that was not the expected one.
    misses: u32,
    /// The last such instruction and the one before, with what was expected, hashed.
    surprises: [u32; 2],
    /// The last registers that were coded as operands, and the last difference from what was expected.
    shift: u32,
    as_expected: Predictor<14>,
    same_operation: Predictor<10>,
    operation: Predictor<14>,
    same_operand: Predictor<12>,
    operand: Predictor<24>,
}

impl Model {
    fn new(family: Family, size: usize) -> Self {
        Self {
            operations: Operations::new(family),
            past: Past::new(size / 4),
            misses: 0,
            surprises: [0; _],
            shift: 0,
            as_expected: Predictor::new(table_bits(size, 22), 4),
            same_operation: Predictor::new(table_bits(size, 20), 6),
            operation: Predictor::new(table_bits(size, 21), 6),
            same_operand: Predictor::new(table_bits(size, 21), 6),
            operand: Predictor::new(table_bits(size * 4, 22), 4),
        }
    }

    /// When decoding, the arguments are not looked at. `None` means that no encoder wrote this.
    fn code(&mut self, coder: &mut impl Coder, actual: Instruction, form: Form) -> Option<Instruction> {
        let candidates = self.past.candidates(&self.operations);
        let expected = candidates.expected();
        let is_expected = self.code_whether_expected(coder, actual == expected, &candidates);
        let mut instruction = expected;
        if !is_expected {
            instruction.operation = self.code_operation(coder, actual.operation, form, &candidates)?;
            instruction.operands =
                self.code_operands(coder, Instruction { operands: actual.operands, ..instruction }, &candidates);
            self.surprises = [hash([instruction.hash(), expected.hash()]), self.surprises[0]];
        }
        self.misses = self.misses << 1 | u32::from(!is_expected);
        self.past.learn(instruction, &candidates, &mut self.operations);
        Some(instruction)
    }

    fn code_whether_expected(&mut self, coder: &mut impl Coder, is_expected: bool, candidates: &Candidates) -> bool {
        let (expected, past) = (candidates.expected(), &self.past);
        let (operation, exact) = (u32::from(expected.operation), expected.hash());
        let stride = fold(expected.operands.wrapping_sub(self.operations.all[operation as usize].last)) ^ operation;
        let agreement = candidates.mask(|candidate| candidate == expected);
        let same_operation = candidates.mask(|candidate| candidate.operation == expected.operation);
        let (best, volatility) = (candidates.best as u32, candidates.volatility);
        let contexts = [
            hash([agreement, best]),
            hash([agreement, operation]),
            hash([same_operation, agreement & 0xf, self.misses & 7]),
            hash([volatility, past.aligned_volatility() & 0xf, candidates.trust >> 2]),
            hash([past.hits[candidates.best] & 0xffff, agreement.count_ones() / 4]),
            hash([candidates.trust, past.strengths()]),
            hash([exact, past.exact.hash(1)]),
            hash([exact, past.exact.hash(6)]),
            hash([stride, past.strides.hash(2)]),
            hash([stride, past.strides.hash(12)]),
            hash([operation, past.opcodes.hash(5), agreement]),
            hash([exact, self.surprises[0]]),
            hash([operation, past.opcodes.hash(24), self.misses & 0xff]),
            hash([operation, past.outcomes[operation as usize % past.outcomes.len()].into(), volatility & 1]),
        ];
        let selectors =
            [candidates.trust << 4 | agreement.count_ones(), best << 4 | self.misses & 3 | (volatility & 3) << 2];
        self.as_expected.code_flag(coder, is_expected, contexts, selectors)
    }

    fn code_operation(
        &mut self,
        coder: &mut impl Coder,
        actual: u16,
        form: Form,
        candidates: &Candidates,
    ) -> Option<u16> {
        let (expected, past) = (candidates.expected(), &self.past);
        let guess = u32::from(expected.operation);
        let agreement = candidates.mask(|candidate| candidate.operation == expected.operation);
        let opcodes = |order| past.opcodes.hash(order);
        let contexts = [
            hash([agreement, past.strengths()]),
            hash([agreement, guess]),
            hash([guess, opcodes(1), past.aligned_changes() & 1]),
            hash([guess, opcodes(3)]),
            hash([guess, opcodes(8)]),
            hash([guess, opcodes(24)]),
            hash([expected.hash(), past.exact.hash(1)]),
            hash([guess, past.strides.hash(2)]),
            hash([candidates.mask(|candidate| candidate == expected), self.misses & 7]),
            hash([guess, self.surprises[0]]),
        ];
        let selectors = [agreement.count_ones() << 4 | self.misses & 15, guess];
        if self.same_operation.code_flag(coder, actual == expected.operation, contexts, selectors) {
            return Some(expected.operation);
        }

        let contexts = [
            hash([guess]),
            hash([guess, opcodes(1)]),
            hash([opcodes(2)]),
            hash([guess, opcodes(4)]),
            hash([guess, opcodes(12)]),
            hash([past.exact.hash(1)]),
            hash([guess, past.strides.hash(2)]),
            hash([guess, self.surprises[0]]),
        ];
        let guesses: [Guess; 6] = std::array::from_fn(|index| {
            let value = candidates.all[2 * index].operation.into();
            Guess { value, context: hash([u32::from(value == guess), past.strength(index)]) }
        });
        let count = self.operations.all.len() as u32;
        let width = count.ilog2() + 1;
        let operation = self.operation.code_value(coder, (actual.into(), width), contexts, guesses, 0);
        if operation == count {
            let mut raw = |value: u32, width: u32| {
                (0..width).fold(0, |read, bit| read | u32::from(coder.code(value >> bit & 1 == 1, 1 << 15)) << bit)
            };
            let form = Form { opcode: raw(form.opcode >> 8, 24) << 8, words: 1 + raw(form.words / 2, 1) };
            self.operations.add(form)?;
        }
        (operation <= count).then_some(operation as u16)
    }

    fn code_operands(&mut self, coder: &mut impl Coder, actual: Instruction, candidates: &Candidates) -> u64 {
        let (past, number) = (&self.past, u32::from(actual.operation));
        let operation = &self.operations.all[usize::from(actual.operation)];
        let (last, stride) = (operation.last, operation.last.wrapping_sub(operation.before_last));
        // The candidates that agree with everything that is known so far.
        let mut alive = candidates.mask(|candidate| candidate.operation == actual.operation);
        let same_operation = alive;
        let refuted = candidates.mask(|candidate| candidate == candidates.expected());
        let (mut operands, mut known, mut changes, mut register) = (0, 0_u64, 0, 0);
        for (index, &field) in (0..).zip(&operation.fields) {
            let place = hash([number, index]);
            let of = |candidate: usize| field.of(candidates.all[candidate].operands);
            let leader = candidates.most_trusted(alive & !refuted).or(candidates.most_trusted(same_operation));
            let guess = leader.map_or(field.of(last), of);
            let aligned = past.aligned();
            let aligned = field.of(if aligned.operation == actual.operation { aligned.operands } else { last });
            let agreement = candidates.mask(|candidate| field.of(candidate.operands) == guess) & same_operation;
            let so_far = fold(operands);
            let moves = fold(operands.wrapping_sub(last & known));
            let state = u32::from(alive & refuted != 0)
                | u32::from(alive & !refuted != 0) << 1
                | u32::from(leader.is_some()) << 2;
            let value = field.of(actual.operands);
            let contexts = [
                hash([place, state, changes]),
                hash([agreement, state]),
                hash([agreement & alive, alive, leader.unwrap_or(CANDIDATES) as u32]),
                hash([place, guess, state]),
                hash([place, guess, so_far]),
                hash([place, guess, so_far, past.exact.hash(1)]),
                hash([place, guess.wrapping_sub(field.of(last)), moves]),
                hash([place, guess.wrapping_sub(field.of(last)), moves, past.strides.hash(2)]),
                hash([place, state, changes, past.opcodes.hash(4)]),
                hash([place, state, past.aligned_changes(), u32::from(guess == aligned)]),
                hash([place, guess.wrapping_sub(register), state]),
                hash([place, agreement, changes]),
            ];
            let is_last = index as usize + 1 == operation.fields.len();
            let selectors = [state << 5 | u32::from(is_last) << 4 | agreement.count_ones(), number << 3 | index & 7];
            let is_guess = self.same_operand.code_flag(coder, value == guess, contexts, selectors);
            let base = field.register_base.unwrap_or(0);
            let value = if is_guess {
                guess
            } else {
                let contexts = [
                    hash([place]),
                    hash([place, guess]),
                    hash([place, so_far]),
                    hash([place, field.of(last)]),
                    hash([place, so_far, past.exact.hash(1)]),
                    hash([place, aligned, past.opcodes.hash(3)]),
                    hash([field.register_base.map_or(place, |_| field.width), past.registers[0]]),
                    hash([place, guess, self.surprises[0]]),
                    hash([field.register_base.map_or(place, |_| field.width), guess]),
                    hash([place, past.opcodes.hash(8), so_far]),
                ];
                let runner_up = candidates
                    .most_trusted(alive & !agreement)
                    .or(candidates.most_trusted(same_operation & !agreement));
                let (step_by_opcodes, step_by_moves) =
                    (past.step(hash([place, past.opcodes.hash(3)])), past.step(hash([place, moves])));
                let values = [
                    guess,
                    runner_up.map_or(guess, of),
                    past.renamed(number, field, aligned),
                    guess.wrapping_add(self.shift),
                    field.of(last).wrapping_add(step_by_moves),
                    past.registers[0].wrapping_sub(base),
                    field.of(last.wrapping_add(stride)),
                    field.of(last),
                    field.of(last).wrapping_add(step_by_opcodes),
                    past.registers[1].wrapping_sub(base),
                    register,
                    register + 1,
                    past.registers[0].wrapping_sub(base).wrapping_add(1),
                    aligned,
                ];
                let guesses = values.map(|value| Guess { value, context: hash([place, u32::from(value == guess)]) });
                let value =
                    self.operand.code_value(coder, (value, field.width), contexts, guesses, number << 3 | index & 7);
                self.shift = value.wrapping_sub(guess);
                value
            };
            past.set_step(hash([place, past.opcodes.hash(3)]), value.wrapping_sub(field.of(last)));
            past.set_step(hash([place, moves]), value.wrapping_sub(field.of(last)));
            operands |= u64::from(value) << field.shift;
            known |= field.mask();
            changes = changes << 1 | u32::from(!is_guess);
            alive &= candidates.mask(|candidate| field.of(candidate.operands) == value);
            if field.register_base.is_some() {
                register = value & 0xff;
            }
        }
        operands & operation.operand_mask
    }
}
