/* The inner loop of entropy decoding. It is plain C, which each file in cpu/ compiles for its own instructions. */
#pragma once
#include "entropy.h"

/* How far past a lane's stop its place may get in one round. */
#define ROUND_BITS (8 + STEPS * MAX_STEP_BITS)

ALWAYS_INLINE int trailing_zeros(uint64_t bits) {
#ifdef __GNUC__
    return __builtin_ctzll(bits);
#else
    int zeros = 0;
    for (int half = 32; half; half /= 2)
        if (!(bits << (64 - half))) bits >>= half, zeros += half;
    return zeros;
#endif
}

ALWAYS_INLINE uint64_t load_big_endian(const uint8_t *b) {
    return (uint64_t)b[0] << 56 | (uint64_t)b[1] << 48 | (uint64_t)b[2] << 40 | (uint64_t)b[3] << 32 |
           (uint64_t)b[4] << 24 | (uint64_t)b[5] << 16 | (uint64_t)b[6] << 8 | b[7];
}

/* A window has the next 56 bits or more at its top. Below them is a single 1, whose position counts the bits used. */
ALWAYS_INLINE uint64_t load_window(const uint8_t *b, size_t offset) { return (load_big_endian(b) | 1) << offset; }

ALWAYS_INLINE uint64_t refill(Lane *lane, uint64_t window) {
    const size_t used = (size_t)(unsigned)trailing_zeros(window);
    lane->byte += used / 8;
    return load_window(lane->byte, used % 8);
}

ALWAYS_INLINE void apply(Entropy *e, const Entry *entry, int bits, uint64_t *window, size_t *at) {
    const uint16_t value = (uint16_t)((uint16_t)(*window >> entry->unused_bits) + entry->bias);
    *window <<= bits;
    *at |= entry->mask, *at += entry->advance;
    e->coefficients[*at - 1] = (int16_t)value;
}

/* Uses at most MAX_STEP_BITS bits, and writes no further than MAX_ADVANCE coefficients on, whatever the bits are. */
ALWAYS_INLINE void step(Entropy *e, Lane *lane, uint64_t *window, size_t *at) {
    const size_t table = e->huffman.table_for[(uint16_t)*at];
    const Cell *cell = e->huffman.cells + (table + (size_t)(*window >> (table & 63)));
    const int bits = cell->entry.bits;
    if (RARELY(!bits)) {
        *window = refill(lane, *window);
        const Entry entry = long_entry(e->huffman.codes + cell->entry.bias, *window);
        apply(e, &entry, entry.bits, window, at);
        *window = refill(lane, *window);
        return;
    }
    memcpy(e->coefficients + *at, &cell[MAX_ENTRIES].leading, sizeof(Leading));
    apply(e, &cell->entry, bits, window, at);
}

ALWAYS_INLINE void run_so_many_lanes(Entropy *e, int count, size_t rounds) {
    uint64_t window[LANES];
    size_t at[LANES];
    UNROLLED for (int k = 0; k < count; k++)
        window[k] = load_window(e->lanes[k].byte, e->lanes[k].offset), at[k] = e->lanes[k].at;
    do {
        UNROLLED for (int s = 0; s < STEPS; s++) UNROLLED
            for (int k = 0; k < count; k++) step(e, e->lanes + k, window + k, at + k);
        UNROLLED for (int k = 0; k < count; k++) {
            window[k] = refill(e->lanes + k, window[k]);
            if (RARELY(e->lanes[k].byte >= e->lanes[k].stop)) goto stopped;
        }
    } while (--rounds);
stopped:
    UNROLLED for (int k = 0; k < count; k++)
        e->lanes[k].offset = trailing_zeros(window[k]), e->lanes[k].at = at[k];
}

/* With a constant count, each lane's window and `at` stay in registers. */
ALWAYS_INLINE void run_any_lanes(Entropy *e, int count, size_t rounds) {
    UNROLLED for (int constant = 1; constant <= LANES; constant++)
        if (count == constant) run_so_many_lanes(e, constant, rounds);
}
