/* zstd's two entropy codes, FSE and Huffman (RFC 8878, section 4).
 *
 * Every function returns 0 for damaged input. Input may be read up to PADDING bytes beyond either end. */

enum { PADDING = 64, MAX_FSE_LOG = 9, MAX_FSE_SYMBOLS = 53, MAX_HUFFMAN_LOG = 11, MAX_WEIGHT_LOG = 6 };

static int highest_bit(uint32_t value) { return 31 - __builtin_clz(value); }

/* `count` bits, at most 56, from bit `position` upwards. */
static uint64_t bits_at(const uint8_t *start, long position, int count) {
    return load64(start + (position >> 3)) >> (position & 7) & ((1ull << count) - 1);
}

/* A stream that is read from its last byte to its first. `left` becomes negative if too much is taken. */
typedef struct {
    const uint8_t *start;
    long left;
} Bits;

static int open_bits(Bits *bits, const uint8_t *start, long size) {
    if (size <= 0 || !start[size - 1]) return 0;
    *bits = (Bits){start, (size - 1) * 8 + highest_bit(start[size - 1])};
    return 1;
}

static uint64_t take(Bits *bits, int count) { return bits_at(bits->start, bits->left -= count, count); }

/* A state stands for `value` plus `extra_bits` more bits, and leads to the state `next` plus `next_bits` more bits. */
typedef struct {
    uint32_t value;
    uint16_t next;
    uint8_t extra_bits, next_bits;
} FseState;

typedef struct {
    int log, is_set;
    FseState states[1 << MAX_FSE_LOG];
} FseTable;

/* `counts` must add up to 1 << log, where -1 counts as 1. Each state's value is its symbol. */
static void build_fse(FseTable *table, const int16_t *counts, int symbols, int log) {
    uint16_t seen[MAX_FSE_SYMBOLS];
    int size = 1 << log, rare = size, position = 0;
    for (int symbol = 0; symbol < symbols; symbol++) {
        if (counts[symbol] < 0) table->states[--rare].value = symbol;
        seen[symbol] = counts[symbol] < 0 ? 1 : counts[symbol];
    }
    for (int symbol = 0; symbol < symbols; symbol++) {
        for (int i = 0; i < counts[symbol]; i++) {
            table->states[position].value = symbol;
            do position = (position + (size >> 1) + (size >> 3) + 3) & (size - 1);
            while (position >= rare);
        }
    }
    for (FseState *state = table->states; state < table->states + size; state++) {
        int number = seen[state->value]++;
        state->next_bits = log - highest_bit(number);
        state->next = (number << state->next_bits) - size;
    }
    table->log = log;
}

/* Reads a table's description, and returns its size. */
static long read_fse(FseTable *table, const uint8_t *from, long size, int max_symbols, int max_log) {
    int16_t counts[MAX_FSE_SYMBOLS];
    int log = 5 + (from[0] & 15), symbols = 0;
    long position = 4;
    if (log > max_log) return 0;
    for (int left = 1 << log; left > 0;) {
        if (symbols == max_symbols || position > size * 8) return 0;
        /* The value is 0 to left + 1. The smallest ones take a bit less. */
        int width = highest_bit(left + 1) + 1, half = 1 << (width - 1), short_values = 2 * half - (left + 2);
        int value = bits_at(from, position, width);
        if ((value & (half - 1)) < short_values) value &= half - 1, width--;
        else if (value >= half) value -= short_values;
        position += width;
        counts[symbols++] = value - 1;
        left -= value ? value - 1 : 1;
        for (int zeros = 3; value == 1 && zeros == 3; position += 2) {
            zeros = bits_at(from, position, 2);
            if (symbols + zeros > max_symbols) return 0;
            for (int i = 0; i < zeros; i++) counts[symbols++] = 0;
        }
    }
    if (position > size * 8) return 0;
    build_fse(table, counts, symbols, log);
    return (position + 7) / 8;
}

typedef struct {
    /* This is 0 until a block has described the code. */
    int log;
    struct {
        uint8_t symbol, bits;
    } codes[1 << MAX_HUFFMAN_LOG];
    uint8_t weights[260];
    FseTable weight_code;
} Huffman;

/* Reads weights that are coded with two alternating FSE states, and returns their number. */
static int read_coded_weights(Huffman *huffman, const uint8_t *from, long size) {
    FseTable *table = &huffman->weight_code;
    long used = read_fse(table, from, size, MAX_HUFFMAN_LOG + 2, MAX_WEIGHT_LOG);
    Bits bits;
    if (!used || !open_bits(&bits, from + used, size - used)) return 0;
    int current = take(&bits, table->log), other = take(&bits, table->log), count = 0;
    if (bits.left < 0) return 0;
    do {
        if (count == 254) return 0;
        FseState state = table->states[current];
        huffman->weights[count++] = state.value;
        current = other, other = state.next + take(&bits, state.next_bits);
    } while (bits.left >= 0);
    huffman->weights[count++] = table->states[current].value;
    return count;
}

/* Reads a code's description, and returns its size. */
static long read_huffman(Huffman *huffman, const uint8_t *from, long size) {
    uint8_t *weights = huffman->weights;
    int is_coded = from[0] < 128, count = from[0] - 127;
    long used = 1 + (is_coded ? from[0] : (count + 1) / 2);
    if (used > size) return 0;
    if (is_coded) count = read_coded_weights(huffman, from + 1, used - 1);
    else for (int i = 0; i < count; i++) weights[i] = from[1 + i / 2] >> (i % 2 ? 0 : 4) & 15;

    uint32_t total = 0;
    for (int i = 0; i < count; i++) total += 1u << weights[i] >> 1;
    if (!total || total >= 1 << MAX_HUFFMAN_LOG) return 0;
    /* The last symbol's weight is whatever makes the total a power of two. */
    int log = highest_bit(total) + 1, rest = (1 << log) - total, position = 0;
    if (rest & (rest - 1)) return 0;
    weights[count++] = highest_bit(rest) + 1;
    for (int weight = 1; weight <= log; weight++) {
        for (int symbol = 0; symbol < count; symbol++) {
            if (weights[symbol] != weight) continue;
            for (int end = position + (1 << (weight - 1)); position < end; position++) {
                huffman->codes[position].symbol = symbol;
                huffman->codes[position].bits = log + 1 - weight;
            }
        }
    }
    huffman->log = log;
    return used;
}

static uint8_t take_symbol(const Huffman *huffman, int log, Bits *bits) {
    size_t code = bits_at(bits->start, bits->left - log, log);
    bits->left -= huffman->codes[code].bits;
    return huffman->codes[code].symbol;
}

/* Decodes the last `count` symbols of a stream. */
static int finish_stream(const Huffman *huffman, Bits bits, uint8_t *to, long count) {
    for (long i = 0; i < count && bits.left >= 0; i++) to[i] = take_symbol(huffman, huffman->log, &bits);
    return bits.left == 0;
}

static int decode_one_stream(const Huffman *huffman, const uint8_t *from, long size, uint8_t *to, long count) {
    Bits bits;
    return open_bits(&bits, from, size) && finish_stream(huffman, bits, to, count);
}

static int decode_four_streams(const Huffman *huffman, const uint8_t *from, long size, uint8_t *to, long count) {
    long quarter = (count + 3) / 4, last = count - 3 * quarter, start = 6, done = 0;
    Bits bits[4];
    if (last < 0) return 0;
    for (int i = 0; i < 4; i++) {
        long length = i < 3 ? (long)bits_at(from, 16 * i, 16) : size - start;
        if (start + length > size || !open_bits(&bits[i], from + start, length)) return 0;
        start += length;
    }
    /* The streams are independent, so the CPU overlaps them. */
    for (int log = huffman->log; done < last && (bits[0].left | bits[1].left | bits[2].left | bits[3].left) >= 0; done++) {
        for (int i = 0; i < 4; i++) to[i * quarter + done] = take_symbol(huffman, log, &bits[i]);
    }
    for (int i = 0; i < 4; i++) {
        if (!finish_stream(huffman, bits[i], to + i * quarter + done, (i < 3 ? quarter : last) - done)) return 0;
    }
    return 1;
}
