//! Codes the operands of an instruction that was not the expected one, field by field.
//!
//! Each field first says whether it is the best candidate's. Only if not are its bits coded.

use super::super::instruction::OperandField;
use super::coder::Coder;
use super::history::{CANDIDATES, Candidates, History};
use super::operations::Operation;
use super::predictor::{Guess, Predictor};
use super::{fold, hash, table_bits};

/// What is known of an instruction before its operands.
pub struct InstructionContext<'a> {
    pub history: &'a History,
    pub candidates: &'a Candidates,
    pub operation: &'a Operation,
    /// The operation's number.
    pub number: u16,
    /// A hash of the last instruction that was not the expected one.
    pub surprise: u32,
}

/// What the fields so far have shown.
#[derive(Default)]
struct FieldsSoFar {
    operands: u64,
    known_bits: u64,
    /// A bit for each field that was not its guess.
    changes: u32,
    /// The last register among them.
    register: u32,
    /// The candidates that have this operation, those of them that fit every field so far, and those known to be wrong.
    related: u32,
    fitting: u32,
    refuted: u32,
}

/// One field, and the values that are likely for it.
struct Operand {
    field: OperandField,
    /// These two tell this field of this operation from all others, as a hash and as a small number.
    place: u32,
    selector: u32,
    is_last: bool,
    leader: Option<usize>,
    guess: u32,
    /// The candidates that have the guess.
    agreement: u32,
    aligned: u32,
    last: u32,
    /// Hashes of the fields so far, and of how they moved since this operation's last use.
    so_far: u32,
    moves: u32,
}

impl Operand {
    fn new(index: usize, known: &InstructionContext, progress: &FieldsSoFar) -> Self {
        let InstructionContext { history, candidates, operation, number, .. } = *known;
        let field = operation.fields[index];
        let leader = candidates.most_trusted(progress.fitting & !progress.refuted);
        let leader = leader.or(candidates.most_trusted(progress.related));
        let guess = field.of(leader.map_or(operation.last, |leader| candidates.all[leader].operands));
        let aligned = history.aligned();
        Self {
            field,
            place: hash([number.into(), index as u32]),
            selector: u32::from(number) << 3 | index as u32 & 7,
            is_last: index + 1 == operation.fields.len(),
            leader,
            guess,
            agreement: candidates.mask(|candidate| field.of(candidate.operands) == guess) & progress.related,
            aligned: field.of(if aligned.operation == number { aligned.operands } else { operation.last }),
            last: field.of(operation.last),
            so_far: fold(progress.operands),
            moves: fold(progress.operands.wrapping_sub(operation.last & progress.known_bits)),
        }
    }

    /// Its step from the last value is remembered twice: by the opcodes before it, and by how other fields moved.
    fn step_slots(&self, history: &History) -> [usize; 2] {
        [history.opcodes.hash(3), self.moves].map(|context| (hash([self.place, context]) >> 16) as usize)
    }
}

pub struct OperandModel {
    is_guess: Predictor<12>,
    value: Predictor<24>,
    steps: Vec<u16>,
    /// This says by how much the last wrong guess was off.
    last_error: u32,
}

impl OperandModel {
    pub fn new(code_size: usize) -> Self {
        Self {
            is_guess: Predictor::new(table_bits(code_size, 21), 10),
            value: Predictor::new(table_bits(code_size * 4, 22), 8),
            steps: vec![0; 1 << 16],
            last_error: 0,
        }
    }

    pub fn code(&mut self, coder: &mut impl Coder, actual: u64, known: &InstructionContext) -> u64 {
        let candidates = known.candidates;
        let related = candidates.mask(|candidate| candidate.operation == known.number);
        let refuted = candidates.mask(|candidate| candidate == candidates.expected());
        let mut progress = FieldsSoFar { related, fitting: related, refuted, ..FieldsSoFar::default() };
        for (index, &field) in known.operation.fields.iter().enumerate() {
            let operand = Operand::new(index, known, &progress);
            let mut value = operand.guess;
            let is_guess = self.code_whether_guess(coder, field.of(actual) == value, &operand, known, &progress);
            if !is_guess {
                value = self.code_value(coder, field.of(actual), &operand, known, &progress);
                self.last_error = value.wrapping_sub(operand.guess);
            }
            for slot in operand.step_slots(known.history) {
                self.steps[slot] = value.wrapping_sub(operand.last) as u16;
            }
            progress.operands |= u64::from(value) << field.shift;
            progress.known_bits |= field.mask();
            progress.changes = progress.changes << 1 | u32::from(!is_guess);
            progress.fitting &= candidates.mask(|candidate| field.of(candidate.operands) == value);
            if field.register_base.is_some() {
                progress.register = value & 0xff;
            }
        }
        progress.operands & known.operation.operand_mask
    }

    fn code_whether_guess(
        &mut self,
        coder: &mut impl Coder,
        is_guess: bool,
        operand: &Operand,
        known: &InstructionContext,
        progress: &FieldsSoFar,
    ) -> bool {
        let Operand { place, guess, agreement, so_far, moves, leader, .. } = *operand;
        let FieldsSoFar { fitting, refuted, changes, .. } = *progress;
        let (history, step) = (known.history, guess.wrapping_sub(operand.last));
        let state = u32::from(fitting & refuted != 0)
            | u32::from(fitting & !refuted != 0) << 1
            | u32::from(leader.is_some()) << 2;
        let contexts = [
            hash([place, state, changes]),
            hash([agreement, state]),
            hash([agreement & fitting, fitting, leader.unwrap_or(CANDIDATES) as u32]),
            hash([place, guess, state]),
            hash([place, guess, so_far]),
            hash([place, guess, so_far, history.exact.hash(1)]),
            hash([place, step, moves]),
            hash([place, step, moves, history.strides.hash(2)]),
            hash([place, state, changes, history.opcodes.hash(4)]),
            hash([place, state, history.aligned_changes(), u32::from(guess == operand.aligned)]),
            hash([place, guess.wrapping_sub(progress.register), state]),
            hash([place, agreement, changes]),
        ];
        let selectors = [state << 5 | u32::from(operand.is_last) << 4 | agreement.count_ones(), operand.selector];
        self.is_guess.code_flag(coder, is_guess, contexts, selectors)
    }

    fn code_value(
        &mut self,
        coder: &mut impl Coder,
        value: u32,
        operand: &Operand,
        known: &InstructionContext,
        progress: &FieldsSoFar,
    ) -> u32 {
        let Operand { field, place, guess, agreement, aligned, last, so_far, .. } = *operand;
        let InstructionContext { history, candidates, operation, .. } = *known;
        // Registers behave alike in every operation.
        let kind = field.register_base.map_or(place, |_| field.width);
        let contexts = [
            hash([place]),
            hash([place, guess]),
            hash([place, so_far]),
            hash([place, last]),
            hash([place, so_far, history.exact.hash(1)]),
            hash([place, aligned, history.opcodes.hash(3)]),
            hash([kind, history.registers[0]]),
            hash([place, guess, known.surprise]),
            hash([kind, guess]),
            hash([place, history.opcodes.hash(8), so_far]),
        ];
        let runner_up = candidates.most_trusted(progress.fitting & !agreement);
        let runner_up = runner_up.or(candidates.most_trusted(progress.related & !agreement));
        let [by_opcodes, by_moves] = operand.step_slots(history).map(|slot| last + u32::from(self.steps[slot]));
        let [written, written_before] =
            history.registers.map(|register| register.wrapping_sub(field.register_base.unwrap_or(0)));
        let values = [
            guess,
            runner_up.map_or(guess, |candidate| field.of(candidates.all[candidate].operands)),
            history.renamed(known.number.into(), field, aligned),
            guess.wrapping_add(self.last_error),
            by_moves,
            written,
            field.of(operation.last.wrapping_mul(2).wrapping_sub(operation.before_last)),
            last,
            by_opcodes,
            written_before,
            progress.register,
            progress.register + 1,
            written.wrapping_add(1),
            aligned,
        ];
        let guesses = values.map(|value| Guess { value, context: hash([place, u32::from(value == guess)]) });
        self.value.code_value(coder, (value, field.width), contexts, guesses, operand.selector)
    }
}
