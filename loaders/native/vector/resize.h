/* The two passes of the resize. */

/* What the high halves of the weights have added up to, and the low ones. */
typedef struct {
    Vector high, low;
} Sums;

INLINE Vector two_weights(const int16_t weights[2]) {
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return splat32(pair);
}

INLINE Sums add_two_taps(Sums sums, Vector levels, const WeightPair *pair) {
    return (Sums){add32(sums.high, multiply_add16(levels, two_weights(pair->high))),
                  add32(sums.low, multiply_add16(levels, two_weights(pair->low)))};
}

INLINE Vector in_128ths(Sums sums) { return shift_right32(add32(sums.high, shift_right32(sums.low, 8)), BITS - 8 - 7); }

/* Rounding the last 7 bits after the first pack takes half the instructions. */
INLINE Vector to_levels(const Vector fine[4]) {
    const Vector over_128 = splat16(1 << 8);
    return pack_bytes(scale16(pack16(fine[0], fine[1]), over_128), scale16(pack16(fine[2], fine[3]), over_128));
}

/* One output pixel of PARTS rows, a row in each part, as 32-bit red, green, blue and an unused value. */
INLINE Vector one_pixel(const uint8_t *const rows[PARTS], ptrdiff_t first, const WeightPair *pairs, ptrdiff_t taps) {
    /* These bring the same channel of two neighbours side by side in 16 bits. */
    static const int8_t first_two[16] = {0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1};
    static const int8_t next_two[16] = {6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1};
    Sums sums = {splat32(0), splat32(0)};
    for (ptrdiff_t t = 0; t < taps; t += 4, pairs += 2) {
        const Vector four = load_parts(rows, 3 * (first + t));
        sums = add_two_taps(sums, shuffle8(four, each_part(first_two)), pairs);
        if (t + 2 < taps) sums = add_two_taps(sums, shuffle8(four, each_part(next_two)), pairs + 1);
    }
    return in_128ths(sums);
}

INLINE void across_with(const Filter *f, const uint8_t **source, uint8_t **planes, ptrdiff_t pitch, ptrdiff_t taps) {
    static const uint8_t by_channel[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const uint8_t *rows[PARTS];
    UNROLLED for (int part = 0; part < PARTS; part++)
        rows[part] = source[part];
    const ptrdiff_t *first = f->first, count = f->count;
    const WeightPair *pairs = f->pairs;
    for (ptrdiff_t x = 0; x < count; x += GROUP) {
        Vector quads[4];
        for (int q = 0; q < 4; q++) {
            Vector sums[4];
            UNROLLED for (int k = 0; k < 4; k++, pairs += taps / 2)
                sums[k] = one_pixel(rows, *first++, pairs, taps);
            quads[q] = shuffle8(to_levels(sums), each_part(by_channel));
        }
        transpose32(quads);
        UNROLLED for (int c = 0; c < 3; c++)
            store_parts(planes, c * pitch + x, quads[c]);
    }
}

static TARGET void across(const Filter *f, const uint8_t *source[ROWS], uint8_t *planes[ROWS], ptrdiff_t pitch) {
    for (int row = 0; row < ROWS; row += PARTS)
        switch (f->taps) { /* with a constant count, the compiler unrolls the loop over the taps */
        case 2: across_with(f, source + row, planes + row, pitch, 2); break;
        case 4: across_with(f, source + row, planes + row, pitch, 4); break;
        case 6: across_with(f, source + row, planes + row, pitch, 6); break;
        case 8: across_with(f, source + row, planes + row, pitch, 8); break;
        default: across_with(f, source + row, planes + row, pitch, f->taps);
        }
}

/* Each level of the upper row beside the one below it, in 16 bits. */
INLINE void zip_rows(const uint8_t *upper, const uint8_t *lower, Vector levels[4]) {
    const Vector zero = splat32(0), low = zip_low8(load_vector(upper), load_vector(lower)),
                 high = zip_high8(load_vector(upper), load_vector(lower));
    levels[0] = zip_low8(low, zero), levels[1] = zip_high8(low, zero), levels[2] = zip_low8(high, zero),
    levels[3] = zip_high8(high, zero);
}

INLINE void store_sums(uint8_t *to, const Sums sums[4]) {
    store_vector(to, to_levels((const Vector[]){in_128ths(sums[0]), in_128ths(sums[1]), in_128ths(sums[2]),
                                                in_128ths(sums[3])}));
}

INLINE void down_with(const uint8_t **rows, const WeightPair *pairs, ptrdiff_t taps, uint8_t *restrict line,
                      ptrdiff_t n) {
    const Vector zero = splat32(0);
    for (ptrdiff_t x = 0; x < n; x += VECTOR_BYTES) {
        Sums sums[4] = {{zero, zero}, {zero, zero}, {zero, zero}, {zero, zero}};
        for (ptrdiff_t t = 0; t < taps; t += 2) {
            Vector levels[4];
            zip_rows(rows[t] + x, rows[t + 1] + x, levels);
            UNROLLED for (int k = 0; k < 4; k++)
                sums[k] = add_two_taps(sums[k], levels[k], pairs + t / 2);
        }
        store_sums(line + x, sums);
    }
}

static TARGET void down(const Filter *f, ptrdiff_t y, const uint8_t **rows, uint8_t *line, ptrdiff_t n) {
    const WeightPair *pairs = f->pairs + y * f->taps / 2;
    switch (f->taps) {
    case 2: down_with(rows, pairs, 2, line, n); break;
    case 4: down_with(rows, pairs, 4, line, n); break;
    default: down_with(rows, pairs, f->taps, line, n);
    }
}
