//! A model of AMDGPU code that predicts each instruction from earlier kernels.
//!
//! [`History`] offers a few whole instructions as candidates. One decision says whether the most trusted of them is right,
//! as it nearly always is. Otherwise the operation and then each operand is coded, with the candidates as guesses.

use super::super::EncodingFamily;
use super::coder::{BitDecoder, BitEncoder, Coder};
use super::history::{Candidates, History, Instruction};
use super::operands::{InstructionContext, OperandModel};
use super::operations::{InstructionForm, Operations, instructions};
use super::predictor::{Guess, Predictor};
use super::{fold, hash, table_bits};

/// Returns `None` if the model cannot express this code.
pub fn compress_code(family: EncodingFamily, code: &[u8]) -> Option<Vec<u8>> {
    let (mut model, mut encoder) = (CodeModel::new(family, code.len()), BitEncoder::new());
    for (form, operands) in instructions(family, code) {
        let instruction = Instruction { operation: model.operations.number_of(form), operands };
        model.code(&mut encoder, instruction, form).filter(|&coded| coded == instruction)?;
    }
    code.len().is_multiple_of(4).then(|| encoder.finish())
}

pub fn decompress_code(family: EncodingFamily, compressed: &[u8], mut output: &mut [u8]) -> Option<()> {
    let (mut model, mut decoder) = (CodeModel::new(family, output.len()), BitDecoder::new(compressed));
    while !output.is_empty() {
        let instruction = model
            .code(&mut decoder, Instruction::default(), InstructionForm::BARE_WORD)
            .filter(|_| !decoder.is_lost())?;
        let form = model.operations.all[usize::from(instruction.operation)].form;
        let size = 4 * form.words.max(1) as usize;
        let bytes = (instruction.operands | u64::from(form.opcode)).to_le_bytes();
        output.split_off_mut(..size)?.copy_from_slice(&bytes[..size]);
    }
    Some(())
}

struct CodeModel {
    operations: Operations,
    history: History,
    /// A bit for each of the last instructions that was not the expected one.
    misses: u32,
    /// The last such instruction and what was expected instead, hashed.
    surprise: u32,

    as_expected: Predictor<14>,
    same_operation: Predictor<10>,
    operation: Predictor<14>,
    operands: OperandModel,
}

impl CodeModel {
    fn new(family: EncodingFamily, size: usize) -> Self {
        Self {
            operations: Operations::new(family),
            history: History::new(size / 4),
            misses: 0,
            surprise: 0,

            as_expected: Predictor::new(table_bits(size, 22), 8),
            same_operation: Predictor::new(table_bits(size, 20), 10),
            operation: Predictor::new(table_bits(size, 21), 10),
            operands: OperandModel::new(size),
        }
    }

    /// When decoding, the arguments are not looked at. `None` means that no encoder wrote this.
    fn code(&mut self, coder: &mut impl Coder, actual: Instruction, form: InstructionForm) -> Option<Instruction> {
        let candidates = self.history.candidates(&self.operations);
        let expected = candidates.expected();
        let is_expected = self.code_whether_expected(coder, actual == expected, &candidates);
        let mut instruction = expected;
        if !is_expected {
            instruction.operation = self.code_operation(coder, actual.operation, form, &candidates)?;
            let known = InstructionContext {
                history: &self.history,
                candidates: &candidates,
                operation: &self.operations.all[usize::from(instruction.operation)],
                number: instruction.operation,
                surprise: self.surprise,
            };
            instruction.operands = self.operands.code(coder, actual.operands, &known);
            self.surprise = hash([instruction.hash(), expected.hash()]);
        }
        self.misses = self.misses << 1 | u32::from(!is_expected);
        self.history.learn(instruction, &candidates, &mut self.operations);
        Some(instruction)
    }

    fn code_whether_expected(&mut self, coder: &mut impl Coder, is_expected: bool, candidates: &Candidates) -> bool {
        let (expected, history) = (candidates.expected(), &self.history);
        let (operation, exact) = (u32::from(expected.operation), expected.hash());
        let stride = fold(expected.operands.wrapping_sub(self.operations.all[operation as usize].last)) ^ operation;
        let agreement = candidates.mask(|candidate| candidate == expected);
        let same_operation = candidates.mask(|candidate| candidate.operation == expected.operation);
        let (best, volatility) = (candidates.best as u32, candidates.volatility);
        let contexts = [
            hash([agreement, best]),
            hash([agreement, operation]),
            hash([same_operation, agreement & 0xf, self.misses & 7]),
            hash([volatility, history.aligned_volatility() & 0xf, candidates.trust >> 2]),
            hash([history.hits[candidates.best] & 0xffff, agreement.count_ones() / 4]),
            hash([candidates.trust, history.strengths()]),
            hash([exact, history.exact.hash(1)]),
            hash([exact, history.exact.hash(6)]),
            hash([stride, history.strides.hash(2)]),
            hash([stride, history.strides.hash(12)]),
            hash([operation, history.opcodes.hash(5), agreement]),
            hash([exact, self.surprise]),
            hash([operation, history.opcodes.hash(24), self.misses & 0xff]),
            hash([operation, history.outcomes[operation as usize % history.outcomes.len()].into(), volatility & 1]),
        ];
        let selectors =
            [candidates.trust << 4 | agreement.count_ones(), best << 4 | self.misses & 3 | (volatility & 3) << 2];
        self.as_expected.code_flag(coder, is_expected, contexts, selectors)
    }

    fn code_operation(
        &mut self,
        coder: &mut impl Coder,
        actual: u16,
        form: InstructionForm,
        candidates: &Candidates,
    ) -> Option<u16> {
        let (expected, history) = (candidates.expected(), &self.history);
        let guess = u32::from(expected.operation);
        let agreement = candidates.mask(|candidate| candidate.operation == expected.operation);
        let opcodes = |order| history.opcodes.hash(order);
        let contexts = [
            hash([agreement, history.strengths()]),
            hash([agreement, guess]),
            hash([guess, opcodes(1), history.aligned_changes() & 1]),
            hash([guess, opcodes(3)]),
            hash([guess, opcodes(8)]),
            hash([guess, opcodes(24)]),
            hash([expected.hash(), history.exact.hash(1)]),
            hash([guess, history.strides.hash(2)]),
            hash([candidates.mask(|candidate| candidate == expected), self.misses & 7]),
            hash([guess, self.surprise]),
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
            hash([history.exact.hash(1)]),
            hash([guess, history.strides.hash(2)]),
            hash([guess, self.surprise]),
        ];
        let guesses: [Guess; 6] = std::array::from_fn(|index| {
            let value = candidates.all[2 * index].operation.into();
            Guess { value, context: hash([u32::from(value == guess), history.strength(index)]) }
        });
        let count = self.operations.all.len() as u32;
        let width = count.ilog2() + 1;
        let operation = self.operation.code_value(coder, (actual.into(), width), contexts, guesses, 0);
        if operation == count {
            let mut raw = |value: u32, width: u32| {
                (0..width).fold(0, |read, bit| read | u32::from(coder.code(value >> bit & 1 == 1, 1 << 15)) << bit)
            };
            let form = InstructionForm { opcode: raw(form.opcode >> 8, 24) << 8, words: 1 + raw(form.words / 2, 1) };
            self.operations.add(form)?;
        }
        (operation <= count).then_some(operation as u16)
    }
}
