//! What zstd will pay for a literal or a sequence (RFC 8878, 3.1.1.3.2), judged by those that were chosen lately.

use std::ops::Range;

use super::super::matches::MIN_MATCH;

/// Prices are in this fraction of a bit. They are integers, so that every machine makes the same choices.
pub const BIT: u32 = 256;

/// The last three distances, which a sequence may name by their rank.
pub type Repeats = [u32; 3];

/// A part cannot know the repeats that precede it. A wrong guess costs only bits, since zstd works out the ranks
/// itself.
pub const FIRST_REPEATS: Repeats = [1; 3];

/// zstd's offset value for a match, and the repeats after it.
#[inline(always)]
pub fn offset_value([first, second, third]: Repeats, distance: u32, has_literals: bool) -> (u32, Repeats) {
    let shift = u32::from(!has_literals);
    match distance {
        _ if distance == first && has_literals => (1, [first, second, third]),
        _ if distance == second => (2 - shift, [second, first, third]),
        _ if distance == third => (3 - shift, [third, first, second]),
        _ if distance == first - 1 && !has_literals => (3, [distance, first, second]),
        _ => (distance + 3, [distance, first, second]),
    }
}

/// Each kind of symbol has a code of its own. They are numbered one kind after another.
#[derive(Clone, Copy)]
pub enum SymbolKind {
    Literal,
    /// How many literals precede a match.
    Run,
    Length,
    Offset,
}

pub const SYMBOLS: usize = SymbolKind::Offset.symbols().end;

impl SymbolKind {
    pub const ALL: [Self; 4] = [Self::Literal, Self::Run, Self::Length, Self::Offset];

    pub const fn symbols(self) -> Range<usize> {
        const STARTS: [usize; 5] = [0, 256, 256 + 36, 256 + 36 + 53, 256 + 36 + 53 + 32];
        STARTS[self as usize]..STARTS[self as usize + 1]
    }
}

/// From this value on, each symbol for a run or a length stands for a power of two.
const LISTED_VALUES: usize = 128;

/// The symbol and the number of extra bits, for each value up to [`LISTED_VALUES`].
struct CodeTable([(u16, u8); LISTED_VALUES + 1]);

const RUNS: CodeTable = CodeTable::new(SymbolKind::Run, 16, &[1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7]);
const LENGTHS: CodeTable = CodeTable::new(SymbolKind::Length, 32, &[1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7]);

impl CodeTable {
    /// The first `plain` symbols have no extra bits.
    const fn new(kind: SymbolKind, plain: usize, extra_bits: &[u8]) -> Self {
        let mut codes = [(0, 0); LISTED_VALUES + 1];
        let (mut value, mut code, mut first) = (0, 0, 0);
        while value <= LISTED_VALUES {
            let bits = if code < plain { 0 } else { extra_bits[code - plain] };
            codes[value] = ((kind.symbols().start + code) as u16, bits);
            value += 1;
            if value == first + (1 << bits) {
                (code, first) = (code + 1, value);
            }
        }
        Self(codes)
    }

    #[inline(always)]
    fn of(&self, value: usize) -> (usize, u32) {
        // zstd cuts any length that exceeds a block, so larger values need no symbol.
        let doublings = (value.min((1 << 17) - 1) / LISTED_VALUES).checked_ilog2().unwrap_or(0);
        let (symbol, bits) = self.0[value.min(LISTED_VALUES)];
        (usize::from(symbol) + doublings as usize, u32::from(bits) + doublings)
    }
}

#[inline(always)]
fn offset_code(value: u32) -> (usize, u32) {
    let bits = (value | 1).ilog2();
    (SymbolKind::Offset.symbols().start + bits as usize, bits)
}

/// The symbols of a sequence, without those of its literals.
pub fn symbols_of(run: usize, length: usize, offset_value: u32) -> [usize; 3] {
    [RUNS.of(run).0, LENGTHS.of(length - MIN_MATCH).0, offset_code(offset_value).0]
}

/// Returns the logarithm in units of [`BIT`]. A parabola approximates the curve between two powers of two.
pub const fn log2(value: u32) -> u32 {
    let fraction = (value << value.leading_zeros() >> 15) & 0xffff;
    let bulge = ((fraction * (0x1_0000 - fraction)) >> 16) * 89 / 256;
    value.ilog2() * BIT + (((fraction + bulge) * BIT) >> 16)
}

/// Counts are finer than one use, so that they can be scaled down.
const COUNT_PER_USE: u32 = 16;
/// Every symbol counts as this much more, so that an unused one has a price.
const BASE_COUNT: u32 = COUNT_PER_USE / 2;

pub struct Prices {
    counts: [u32; SYMBOLS],
    symbols: [u32; SYMBOLS],
    runs: [u32; LISTED_VALUES],
    lengths: [u32; LISTED_VALUES],
    raw_literals: bool,
}

impl Prices {
    pub fn new(raw_literals: bool) -> Self {
        let mut prices = Self { counts: [0; _], symbols: [0; _], runs: [0; _], lengths: [0; _], raw_literals };
        // A first guess: short runs, short matches and repeated distances are common.
        for index in 0..64_u32 {
            prices.count_sequence(index.trailing_ones() as usize, MIN_MATCH + index as usize % 16, 1 + index % 2);
        }
        prices.update();
        prices
    }

    #[inline(always)]
    fn of(&self, (symbol, extra_bits): (usize, u32)) -> u32 {
        self.symbols[symbol] + extra_bits * BIT
    }

    #[inline(always)]
    pub fn literal(&self, byte: u8) -> u32 {
        self.symbols[usize::from(byte)]
    }

    #[inline(always)]
    pub fn run(&self, literals: usize) -> u32 {
        self.runs.get(literals).copied().unwrap_or_else(|| self.of(RUNS.of(literals)))
    }

    #[inline(always)]
    pub fn length(&self, length: usize) -> u32 {
        let value = length - MIN_MATCH;
        self.lengths.get(value).copied().unwrap_or_else(|| self.of(LENGTHS.of(value)))
    }

    #[inline(always)]
    pub fn offset(&self, value: u32) -> u32 {
        self.of(offset_code(value))
    }

    pub fn count_literals(&mut self, literals: &[u8]) {
        literals.iter().for_each(|&byte| self.counts[usize::from(byte)] += COUNT_PER_USE);
    }

    pub fn count_sequence(&mut self, run: usize, length: usize, offset_value: u32) {
        symbols_of(run, length, offset_value).iter().for_each(|&symbol| self.counts[symbol] += COUNT_PER_USE);
    }

    /// Sets the prices by the counts, within what zstd's codes allow, and scales the counts down to the uses that are
    /// remembered. Those are few, since code, tables and names take turns.
    pub fn update(&mut self) {
        for kind in SymbolKind::ALL {
            let (least, most, remembered) = match kind {
                SymbolKind::Literal if self.raw_literals => (8 * BIT, 8 * BIT, 0),
                SymbolKind::Literal => (BIT, 11 * BIT, 1200),
                SymbolKind::Run | SymbolKind::Length => (BIT / 8, 10 * BIT, 600),
                SymbolKind::Offset => (BIT / 8, 9 * BIT, 600),
            };
            let counts = &mut self.counts[kind.symbols()];
            let total: u32 = counts.iter().map(|count| count + BASE_COUNT).sum();
            let kept = ((u64::from(remembered * COUNT_PER_USE) << 16) / u64::from(total)).min(1 << 16);
            for (count, price) in counts.iter_mut().zip(&mut self.symbols[kind.symbols()]) {
                *price = (log2(total) - log2(*count + BASE_COUNT)).clamp(least, most);
                *count = ((u64::from(*count) * kept) >> 16) as u32;
            }
        }
        self.runs = std::array::from_fn(|value| self.of(RUNS.of(value)));
        self.lengths = std::array::from_fn(|value| self.of(LENGTHS.of(value)));
    }
}
