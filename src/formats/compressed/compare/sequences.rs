//! Reading the sequences of a compressed block (RFC 8878, 3.1.1.3.2). `None` means that they are malformed.

/// A run of literals, and then a match.
pub struct Sequence {
    pub literals: usize,
    pub matched: usize,
    pub distance: usize,
}

/// One of the three kinds of symbol, in the order of their tables: literals' lengths, offsets and matches' lengths.
struct Alphabet {
    max_log: u32,
    default_log: u32,
    default_counts: &'static [i16],
    /// How many extra bits each symbol has. Its values follow those of the symbol before.
    extra_bits: &'static [u8],
    first_value: u32,
}

#[rustfmt::skip]
const ALPHABETS: [Alphabet; 3] = [
    Alphabet {
        max_log: 9, default_log: 6, first_value: 0,
        default_counts: &[4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1],
        extra_bits: &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16],
    },
    Alphabet {
        max_log: 8, default_log: 5, first_value: 1,
        default_counts: &[1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1],
        extra_bits: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28],
    },
    Alphabet {
        max_log: 9, default_log: 6, first_value: 3,
        default_counts: &[
            1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
            1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1,
        ],
        extra_bits: &[
            0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
            1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16,
        ],
    },
];

/// One state of an FSE table.
#[derive(Clone, Copy, Default)]
struct State {
    value: u32,
    extra_bits: u8,
    next_bits: u8,
    next: u16,
}

/// What a block inherits from the blocks before it.
pub struct SequenceReader {
    tables: [Vec<State>; 3],
    recent_distances: [usize; 3],
}

impl SequenceReader {
    pub fn new() -> Self {
        Self { tables: Default::default(), recent_distances: [1, 4, 8] }
    }

    /// Calls `visit` with each sequence of a block's `section`.
    #[inline(always)]
    pub fn read(&mut self, mut section: &[u8], mut visit: impl FnMut(Sequence) -> Option<()>) -> Option<()> {
        let mut byte = || section.split_off_first().map(|&byte| usize::from(byte));
        let count = match byte()? {
            first @ ..128 => first,
            255 => byte()? + (byte()? << 8) + 0x7f00,
            first => ((first - 128) << 8) + byte()?,
        };
        if count == 0 {
            return section.is_empty().then_some(());
        }
        let modes = byte().filter(|modes| modes & 3 == 0)?;
        for ((table, alphabet), shift) in self.tables.iter_mut().zip(&ALPHABETS).zip([6, 4, 2]) {
            match modes >> shift & 3 {
                0 => *table = alphabet.table(alphabet.default_counts, alphabet.default_log)?,
                1 => *table = vec![*alphabet.symbols().get(usize::from(*section.split_off_first()?))?],
                2 => *table = alphabet.read_table(&mut section)?,
                _ => {}
            }
        }

        let mut bits = BackwardBits::new(section)?;
        let [literal_table, offset_table, match_table] = self.tables.each_ref().map(Vec::as_slice);
        let mut first = |table: &[State]| Some(table[bits.take(table.len().checked_ilog2()? as u8)]);
        let (mut literals, mut offset, mut matched) =
            (first(literal_table)?, first(offset_table)?, first(match_table)?);
        let mut recent = self.recent_distances;
        for left in (0..count).rev() {
            bits.refill()?;
            let offset_value = offset.value as usize + bits.take(offset.extra_bits);
            let match_length = matched.value as usize + bits.take(matched.extra_bits);
            bits.refill()?;
            let literal_length = literals.value as usize + bits.take(literals.extra_bits);
            let [last, second, third] = recent;
            // The values 1 to 3 name recent distances, shifted by one if there are no literals.
            recent = match offset_value + usize::from(literal_length == 0) {
                _ if offset_value > 3 => [offset_value - 3, last, second],
                1 => recent,
                2 => [second, last, third],
                3 => [third, last, second],
                _ => [last.checked_sub(1)?, last, second],
            };
            visit(Sequence { literals: literal_length, matched: match_length, distance: recent[0] })?;
            if left > 0 {
                literals = literal_table[usize::from(literals.next) + bits.take(literals.next_bits)];
                matched = match_table[usize::from(matched.next) + bits.take(matched.next_bits)];
                offset = offset_table[usize::from(offset.next) + bits.take(offset.next_bits)];
            }
        }
        self.recent_distances = recent;
        (bits.left == 0).then_some(())
    }
}

impl Alphabet {
    fn symbols(&self) -> Vec<State> {
        let mut value = self.first_value;
        let symbol = |&extra_bits: &u8| {
            value += 1 << extra_bits;
            State { value: value - (1 << extra_bits), extra_bits, ..State::default() }
        };
        self.extra_bits.iter().map(symbol).collect()
    }

    /// Reads a table's description (4.1.1) from the start of `section`.
    fn read_table(&self, section: &mut &[u8]) -> Option<Vec<State>> {
        let peek = |position: usize, count: u32| {
            (word_from(section, position / 8) >> (position % 8)) as u32 & ((1 << count) - 1)
        };
        let log = Some(peek(0, 4) + 5).filter(|&log| log <= self.max_log)?;
        let (mut position, mut left, mut counts) = (4, 1_u32 << log, Vec::new());
        while left > 0 && counts.len() < self.extra_bits.len() {
            // A value is at most `left + 1`, and the lowest ones take one bit less.
            let width = (left + 1).ilog2() + 1;
            let (short_values, low, full) = ((1 << width) - 2 - left, peek(position, width - 1), peek(position, width));
            let value = if low < short_values || full == low { low } else { full - short_values };
            position += (width - u32::from(low < short_values)) as usize;
            counts.push(value as i16 - 1);
            left = left.checked_sub(value.abs_diff(1))?;
            let mut has_more_zeros = value == 1;
            while has_more_zeros {
                counts.resize(counts.len() + peek(position, 2) as usize, 0);
                (has_more_zeros, position) = (peek(position, 2) == 3, position + 2);
            }
        }
        section.split_off(..position.div_ceil(8)).filter(|_| left == 0)?;
        self.table(&counts, log)
    }

    /// `counts` add up to `1 << log`, where -1 stands for one state at the table's end.
    fn table(&self, counts: &[i16], log: u32) -> Option<Vec<State>> {
        let (size, symbols) = (1_usize << log, self.symbols());
        let (mut spread, mut end, mut position) = (vec![0; size], size, 0);
        for symbol in (0..counts.len()).filter(|&symbol| counts[symbol] < 0) {
            end -= 1;
            spread[end] = symbol;
        }
        for (symbol, &count) in counts.iter().enumerate() {
            for _ in 0..count {
                spread[position] = symbol;
                let step = |position: &usize| Some((position + size / 2 + size / 8 + 3) & (size - 1));
                position = std::iter::successors(step(&position), step).find(|&position| position < end)?;
            }
        }
        let mut ranks = Vec::from_iter(counts.iter().map(|count| count.unsigned_abs()));
        let state = |symbol: usize| {
            let rank = ranks[symbol];
            ranks[symbol] += 1;
            let next_bits = (log - rank.ilog2()) as u8;
            Some(State { next_bits, next: (rank << next_bits) - size as u16, ..*symbols.get(symbol)? })
        };
        spread.into_iter().map(state).collect()
    }
}

/// Returns eight bytes from `at` on, with zeros for any past the end.
#[inline(always)]
fn word_from(bytes: &[u8], at: usize) -> u64 {
    let rest = bytes.get(at..).unwrap_or_default();
    match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Reads bits from the end of a stream towards its start.
struct BackwardBits<'a> {
    bytes: &'a [u8],
    /// This is negative once more bits have been taken than there are.
    left: isize,
    /// The next bits, from the top down.
    ahead: u64,
}

impl<'a> BackwardBits<'a> {
    /// The highest bit that is set marks the end.
    fn new(bytes: &'a [u8]) -> Option<Self> {
        let left = (bytes.last()?.checked_ilog2()? as usize + 8 * (bytes.len() - 1)).cast_signed();
        let mut bits = Self { bytes, left, ahead: 0 };
        bits.refill().map(|()| bits)
    }

    /// Makes at least 56 bits ready to be taken.
    #[inline(always)]
    fn refill(&mut self) -> Option<()> {
        let left = usize::try_from(self.left).ok()?;
        let start = (left / 8).saturating_sub(7);
        self.ahead = word_from(self.bytes, start) << 1 << (63 - (left - 8 * start));
        Some(())
    }

    #[inline(always)]
    fn take(&mut self, count: u8) -> usize {
        let value = self.ahead >> 1 >> (63 - count);
        (self.ahead, self.left) = (self.ahead << count, self.left - isize::from(count));
        value as usize
    }
}
