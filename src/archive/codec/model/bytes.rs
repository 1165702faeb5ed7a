//! A model for any bytes. It suits the side streams, which repeat long records with a few changes.

use super::coder::{BitDecoder, BitEncoder, Coder};
use super::matcher::{MatchModel, RecentHashes};
use super::predictor::{Guess, Predictor};
use super::{hash, table_bits};

const ORDERS: [u8; 4] = [96, 24, 10, 4];

pub fn compress_bytes(bytes: &[u8]) -> Vec<u8> {
    let (mut model, mut encoder) = (ByteModel::new(bytes.len()), BitEncoder::new());
    for &byte in bytes {
        model.code(&mut encoder, byte);
    }
    encoder.finish()
}

pub fn decompress_bytes(compressed: &[u8], output: &mut [u8]) -> Option<()> {
    let (mut model, mut decoder) = (ByteModel::new(output.len()), BitDecoder::new(compressed));
    output.iter_mut().try_for_each(|byte| {
        *byte = model.code(&mut decoder, 0);
        (!decoder.is_lost()).then_some(())
    })
}

struct ByteModel {
    /// This holds each byte so far, and whether it and those that it was expected to repeat came as a surprise.
    history: Vec<(u8, u8)>,
    recent: RecentHashes,
    matchers: [MatchModel; ORDERS.len()],
    /// Each matcher has a bit for each of the last bytes that it got wrong.
    misses: [u32; ORDERS.len()],
    /// The last bytes that were not as expected, which tell more than the many that were.
    surprises: u32,
    /// Hashes of the current and the last three numbers or words.
    tokens: [u32; 4],
    as_expected: Predictor<12>,
    value: Predictor<16>,
}

impl ByteModel {
    fn new(size: usize) -> Self {
        let mut history = Vec::with_capacity(size + 1);
        history.push((0, 0));
        Self {
            history,
            recent: RecentHashes::new(),
            matchers: ORDERS.map(|order| MatchModel::new(order, table_bits(size, 20))),
            misses: [0; _],
            surprises: 0,
            tokens: [0; _],
            as_expected: Predictor::new(table_bits(size * 8, 21), 9),
            value: Predictor::new(table_bits(size * 64, 22), 9),
        }
    }

    fn code(&mut self, coder: &mut impl Coder, byte: u8) -> u8 {
        let guessed = self.matchers.each_ref().map(|matcher| u32::from(self.history[matcher.position].0));
        let best = (0..ORDERS.len()).min_by_key(|&index| self.misses[index].reverse_bits()).unwrap_or(0);
        let (expected, volatility) = self.history[self.matchers[best].position];
        let (guess, volatility) = (u32::from(expected), u32::from(volatility));
        let (strength, misses) = (self.matchers[best].strength(), self.misses[best]);
        let agreement = guessed.iter().fold(0, |mask, &other| mask << 1 | u32::from(other == guess));
        let order = |order| self.recent.hash(order);
        let [token, last, second, third] = self.tokens;

        // Within a long match one decision stands in for eight.
        let is_in_match = misses & 0xff == 0;
        let is_expected = is_in_match && {
            let contexts = [
                hash([agreement, strength]),
                hash([volatility, agreement]),
                hash([guess, order(1), volatility & 3]),
                hash([guess, order(3)]),
                hash([guess, order(6)]),
                hash([guess, order(16)]),
                hash([guess, order(48)]),
                hash([guess, order(3), self.surprises & 0xff]),
                hash([guess, order(3), self.surprises & 0xffff]),
                hash([guess, order(4), self.surprises]),
                hash([misses, agreement]),
                hash(guessed),
            ];
            self.as_expected.code_flag(coder, byte == expected, contexts, [agreement << 4 | strength, volatility])
        };
        let byte = if is_expected {
            expected
        } else {
            let excluded = if is_in_match { 256 | guess } else { 0 };
            let contexts = [
                hash([excluded]),
                hash([order(1), excluded]),
                hash([order(2)]),
                hash([order(3), excluded]),
                hash([order(4)]),
                hash([order(6), excluded]),
                hash([order(14), excluded]),
                hash([guess, order(2), self.surprises & 0xffff]),
                hash([token]),
                hash([token, last]),
                hash([token, third]),
                hash([token, second, guess]),
            ];
            let guesses: [Guess; ORDERS.len()] = std::array::from_fn(|index| {
                let is_excluded = is_in_match && guessed[index] == guess;
                let context = hash([is_excluded.into(), self.matchers[index].strength(), self.misses[index] & 0xf]);
                Guess { value: guessed[index], context }
            });
            let selector = u32::from(is_in_match) << 9 | u32::from(token == 0) << 8 | misses & 0xff;
            self.value.code_value(coder, (byte.into(), 8), contexts, guesses, selector) as u8
        };
        self.learn(byte, byte != expected, volatility as u8);
        byte
    }

    fn learn(&mut self, byte: u8, is_surprise: bool, volatility: u8) {
        self.history.push((byte, volatility << 1 | u8::from(is_surprise)));
        self.recent.push(byte.into());
        for (matcher, misses) in self.matchers.iter_mut().zip(&mut self.misses) {
            let matched = self.history[matcher.position].0 == byte;
            *misses = *misses << 1 | u32::from(!matched);
            matcher.advance(matched, &self.recent, self.history.len());
        }
        if is_surprise {
            self.surprises = self.surprises << 8 | u32::from(byte);
        }
        self.tokens[0] = hash([self.tokens[0], byte.into()]);
        // A byte below 128 ends a number.
        if byte < 0x80 {
            self.tokens.rotate_right(1);
            self.tokens[0] = 0;
        }
    }
}
