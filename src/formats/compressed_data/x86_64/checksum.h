/* XXH64 with a seed of 0, whose low half is the checksum of a zstd frame. */

static const uint64_t PRIME_1 = 0x9e3779b185ebca87, PRIME_2 = 0xc2b2ae3d27d4eb4f, PRIME_3 = 0x165667b19e3779f9,
                      PRIME_4 = 0x85ebca77c2b2ae63, PRIME_5 = 0x27d4eb2f165667c5;
enum { STRIPE = 32 };

typedef struct {
    uint64_t lanes[4], size;
    /* The bytes after the last whole stripe. */
    uint8_t rest[STRIPE + 8];
} Checksum;

static uint64_t rotate(uint64_t value, int count) { return value << count | value >> (64 - count); }

static uint64_t mix(uint64_t lane, uint64_t value) { return rotate(lane + value * PRIME_2, 31) * PRIME_1; }

static void start_checksum(Checksum *sum) {
    sum->lanes[0] = PRIME_1 + PRIME_2, sum->lanes[1] = PRIME_2, sum->lanes[2] = 0, sum->lanes[3] = -PRIME_1;
    sum->size = 0;
}

static void add_stripes(uint64_t *restrict lanes, const uint8_t *restrict from, size_t count) {
    for (; count; count--, from += STRIPE) {
        for (int i = 0; i < 4; i++) lanes[i] = mix(lanes[i], load64(from + 8 * i));
    }
}

static void add_to_checksum(Checksum *sum, const uint8_t *from, size_t size) {
    size_t held = sum->size % STRIPE, first = size < STRIPE - held ? size : STRIPE - held;
    sum->size += size;
    copy(sum->rest + held, from, first);
    if (held + first < STRIPE) return;
    add_stripes(sum->lanes, sum->rest, 1);
    from += first, size -= first;
    add_stripes(sum->lanes, from, size / STRIPE);
    copy(sum->rest, from + size - size % STRIPE, size % STRIPE);
}

static uint32_t finish_checksum(const Checksum *sum) {
    const uint64_t *lanes = sum->lanes;
    uint64_t hash = PRIME_5;
    if (sum->size >= STRIPE) {
        hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
        for (int i = 0; i < 4; i++) hash = (hash ^ mix(0, lanes[i])) * PRIME_1 + PRIME_4;
    }
    hash += sum->size;
    const uint8_t *from = sum->rest, *end = from + sum->size % STRIPE;
    for (; end - from >= 8; from += 8) hash = rotate(hash ^ mix(0, load64(from)), 27) * PRIME_1 + PRIME_4;
    if (end - from >= 4) hash = rotate(hash ^ (uint32_t)load64(from) * PRIME_1, 23) * PRIME_2 + PRIME_3, from += 4;
    for (; from < end; from++) hash = rotate(hash ^ *from * PRIME_5, 11) * PRIME_1;
    hash = (hash ^ hash >> 33) * PRIME_2;
    hash = (hash ^ hash >> 29) * PRIME_3;
    return hash ^ hash >> 32;
}
