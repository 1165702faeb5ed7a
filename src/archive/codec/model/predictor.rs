//! Predicts one bit from what followed each of several contexts before, weighing them by how they have done.

use std::hint::select_unpredictable;
use std::sync::LazyLock;

use super::coder::Coder;
use crate::base::memory;

/// Log-odds are counted in 256ths, and kept within this.
const LARGEST_ODDS: i32 = 2815;
const CERTAINTY: i32 = 1 << 16;

/// The logistic function and its inverse.
struct Logistic {
    probabilities: Vec<u16>,
    odds: Vec<i16>,
}

static LOGISTIC: LazyLock<Logistic> = LazyLock::new(|| {
    const ONE: u64 = 1 << 32;
    /// e to the power of -1/256.
    const DECAY: u64 = 4_278_222_805;
    let powers = std::iter::successors(Some(ONE), |power| Some(power * DECAY / ONE)).take(LARGEST_ODDS as usize + 1);
    let upper: Vec<u16> = powers.map(|power| ((ONE << 16) / (ONE + power)) as u16).collect();
    let lower = upper[1..].iter().rev().map(|probability| probability.wrapping_neg());
    let probabilities: Vec<u16> = lower.chain(upper.iter().copied()).collect();
    let odds_of = |sixteenth: u16| probabilities.partition_point(|&lower| lower < sixteenth * 16 + 8) as i32;
    let odds = (0..4096).map(|sixteenth| (odds_of(sixteenth) - LARGEST_ODDS) as i16).collect();
    Logistic { probabilities, odds }
});

/// From the top, it has 18 bits of probability, 6 that count observations, and 8 of the context's hash.
#[derive(Clone, Copy)]
struct Counter(u32);

const MOST_COUNTED: u32 = 63;

/// For each count, this is the share that a new observation gets, in 65,536ths.
const RATES: [i64; 64] = {
    let (mut rates, mut count) = ([0; 64], 0);
    while count < 64 {
        rates[count] = (2 << 16) / (2 * count as i64 + 3);
        count += 1;
    }
    rates
};

impl Counter {
    fn fresh(check: u32) -> Self {
        Self(1 << 31 | check)
    }

    fn count(self) -> u32 {
        self.0 >> 8 & MOST_COUNTED
    }

    fn after(self, bit: bool) -> Self {
        let (probability, target) = (i64::from(self.0 >> 14), if bit { (1 << 18) - 1 } else { 0 });
        let probability = probability + (((target - probability) * RATES[self.count() as usize]) >> 16);
        Self((probability as u32) << 14 | (self.count() + 1).min(MOST_COUNTED) << 8 | self.0 & 0xff)
    }
}

/// A context is trusted by how often it has been seen: once, twice, up to 4 times, up to 8, and so on.
const TRUST_LEVELS: usize = 8;
/// Each of a bit's selectors picks one of this many sets of weights.
const WEIGHT_SETS: usize = 1024;
const SELECTORS: usize = 2;

pub struct Predictor<const N: usize> {
    counters: Vec<u32>,
    shift: u32,
    /// An input's weight is the sum of one from here and one from each selected set.
    by_trust: [[i32; TRUST_LEVELS]; N],
    selected: [Vec<[i32; N]>; SELECTORS],
    learning_rate: i32,
    logistic: &'static Logistic,
}

impl<const N: usize> Predictor<N> {
    pub fn new(table_bits: u32, learning_rate: i32) -> Self {
        Self {
            counters: memory::table(1 << table_bits),
            shift: 32 - table_bits,
            by_trust: [[CERTAINTY * 3 / 2 / N as i32; TRUST_LEVELS]; N],
            selected: std::array::from_fn(|_| vec![[0; N]; WEIGHT_SETS]),
            learning_rate,
            logistic: &LOGISTIC,
        }
    }

    pub fn code_flag(
        &mut self,
        coder: &mut impl Coder,
        flag: bool,
        contexts: [u32; N],
        selectors: [u32; SELECTORS],
    ) -> bool {
        self.code::<0>(coder, flag, &contexts, 0, selectors)
    }

    /// The first `C` contexts last for four bits, which `node` tells apart, so that their counters share a cache line.
    #[inline]
    fn code<const C: usize>(
        &mut self,
        coder: &mut impl Coder,
        bit: bool,
        contexts: &[u32; N],
        node: u32,
        selectors: [u32; SELECTORS],
    ) -> bool {
        let (mut slots, mut checks) = ([0; N], [0; N]);
        for input in 0..N {
            let hash = contexts[input].wrapping_add((input as u32).wrapping_mul(0x3c6e_f372)).wrapping_mul(0x9e37_79b1);
            checks[input] = (hash ^ hash >> 8) & 0xff | 1;
            slots[input] = hash >> self.shift ^ if input < C { node } else { 0 };
        }
        // Most of these miss the cache. With no branch between them, they all wait at the same time.
        let mut counters = [Counter(0); N];
        for input in 0..N {
            counters[input] = Counter(self.counters[slots[input] as usize]);
        }
        for (counter, check) in counters.iter_mut().zip(checks) {
            *counter = select_unpredictable(counter.0 & 0xff == check, *counter, Counter::fresh(check));
        }
        let [first, second] = &mut self.selected;
        let first = &mut first[selectors[0] as usize % WEIGHT_SETS];
        let second = &mut second[selectors[1] as usize % WEIGHT_SETS];
        let (mut odds, mut trust, mut sum) = ([0; N], [0; N], 0);
        for input in 0..N {
            odds[input] = i32::from(self.logistic.odds[(counters[input].0 >> 20) as usize]);
            trust[input] = (u32::BITS - counters[input].count().leading_zeros()) as usize;
            let weight = self.by_trust[input][trust[input]].wrapping_add(first[input]).wrapping_add(second[input]);
            sum += i64::from(weight) * i64::from(odds[input]);
        }
        let mixed = (sum >> 16).clamp((-LARGEST_ODDS).into(), LARGEST_ODDS.into()) as i32;
        let probability = i32::from(self.logistic.probabilities[(mixed + LARGEST_ODDS) as usize]);

        let bit = coder.code(bit, probability as u32);

        let error = if bit { CERTAINTY - probability } else { -probability };
        // Most bits are all but certain, and teach the weights nothing.
        if error.abs() > 16 {
            let error = (error * self.learning_rate) >> 4;
            for input in 0..N {
                let change = (odds[input] * error + (1 << 14)) >> 15;
                for weight in [&mut self.by_trust[input][trust[input]], &mut first[input], &mut second[input]] {
                    *weight = weight.wrapping_add(change);
                }
            }
        }
        for input in 0..N {
            self.counters[slots[input] as usize] = counters[input].after(bit).0;
        }
        bit
    }

    /// Codes a value of `width` bits from the top, given hashed `contexts` and `guesses` at the value.
    /// `C + G` must be `N`.
    #[inline]
    pub fn code_value<const C: usize, const G: usize>(
        &mut self,
        coder: &mut impl Coder,
        (value, width): (u32, u32),
        contexts: [u32; C],
        guesses: [Guess; G],
        selector: u32,
    ) -> u32 {
        const { assert!(C + G == N) };
        let mut all = [0; N];
        // Both start with a one, so that they also tell how many bits they hold.
        let (mut known, mut node) = (1_u32, 16);
        for position in (0..width).rev() {
            if node >= 16 {
                node = 1;
                for input in 0..C {
                    all[input] = super::hash([contexts[input], known]);
                }
            }
            let mut votes = 0;
            for (index, guess) in guesses.iter().enumerate() {
                let guessed = (guess.value & ((1 << width) - 1) | 1 << width) >> position;
                let vote = if guessed >> 1 == known { 1 + (guessed & 1) } else { 0 };
                all[C + index] = guess.context.wrapping_add(vote + 4 * position.min(1));
                votes = if index < 6 { votes * 3 + vote } else { votes };
            }
            let bit = self.code::<C>(coder, value >> position & 1 == 1, &all, node, [selector, votes]);
            known = known << 1 | u32::from(bit);
            node = node << 1 | u32::from(bit);
        }
        known ^ 1 << width
    }
}

/// A value that the coded one may equal, and a context that says how far to believe it.
#[derive(Clone, Copy)]
pub struct Guess {
    pub value: u32,
    pub context: u32,
}
