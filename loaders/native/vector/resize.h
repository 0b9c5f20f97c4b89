/* The two passes of the resize. */

INLINE Vector two_weights(const int16_t *weights) {
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return splat32(pair);
}

/* Sums with `bits` of fraction, to bytes. Rounding the last 7 bits after the first pack takes half the instructions. */
INLINE Vector to_levels(const Vector sums[4], int bits) {
    const Vector over_128 = splat16(1 << 8), shift = splat32(bits - 7);
    return pack_bytes(scale16(pack16(shift_each32(sums[0], shift), shift_each32(sums[1], shift)), over_128),
                      scale16(pack16(shift_each32(sums[2], shift), shift_each32(sums[3], shift)), over_128));
}

/* One output pixel of PARTS rows, a row in each part, as 32-bit red, green, blue and an unused value. */
INLINE Vector one_pixel(const uint8_t *const rows[PARTS], ptrdiff_t first, const int16_t *weights, ptrdiff_t taps) {
    /* These bring the same channel of two neighbours side by side in 16 bits. */
    static const int8_t first_two[16] = {0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1};
    static const int8_t next_two[16] = {6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1};
    Vector sum = splat32(0);
    for (ptrdiff_t t = 0; t < taps; t += 4) {
        const Vector four = load_parts(rows, 3 * (first + t));
        sum = add32(sum, multiply_add16(shuffle8(four, each_part(first_two)), two_weights(weights + t)));
        if (t + 2 < taps) sum = add32(sum, multiply_add16(shuffle8(four, each_part(next_two)), two_weights(weights + t + 2)));
    }
    return sum;
}

INLINE void across_with(const Filter *f, const uint8_t **source, uint8_t **planes, ptrdiff_t pitch, ptrdiff_t taps) {
    static const uint8_t by_channel[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const uint8_t *rows[PARTS];
    UNROLLED for (int part = 0; part < PARTS; part++) rows[part] = source[part];
    const ptrdiff_t *first = f->first, count = f->count;
    const int16_t *weights = f->weights;
    const int bits = f->bits;
    for (ptrdiff_t x = 0; x < count; x += GROUP) {
        Vector quads[4];
        for (int q = 0; q < 4; q++) {
            Vector sums[4];
            UNROLLED for (int k = 0; k < 4; k++, weights += taps) sums[k] = one_pixel(rows, *first++, weights, taps);
            quads[q] = shuffle8(to_levels(sums, bits), each_part(by_channel));
        }
        transpose32(quads);
        UNROLLED for (int c = 0; c < 3; c++) store_parts(planes, c * pitch + x, quads[c]);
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

INLINE void down_with(const uint8_t **rows, const int16_t *weights, ptrdiff_t taps, int bits, uint8_t *restrict line, ptrdiff_t n) {
    const Vector zero = splat32(0);
    for (ptrdiff_t x = 0; x < n; x += VECTOR_BYTES) {
        Vector sums[4] = {zero, zero, zero, zero};
        for (ptrdiff_t t = 0; t < taps; t += 2) {
            const Vector pair = two_weights(weights + t), upper = load_vector(rows[t] + x), lower = load_vector(rows[t + 1] + x);
            const Vector low = zip_low8(upper, lower), high = zip_high8(upper, lower);
            sums[0] = add32(sums[0], multiply_add16(zip_low8(low, zero), pair));
            sums[1] = add32(sums[1], multiply_add16(zip_high8(low, zero), pair));
            sums[2] = add32(sums[2], multiply_add16(zip_low8(high, zero), pair));
            sums[3] = add32(sums[3], multiply_add16(zip_high8(high, zero), pair));
        }
        store_vector(line + x, to_levels(sums, bits));
    }
}

static TARGET void down(const uint8_t **rows, const int16_t *weights, ptrdiff_t taps, int bits, uint8_t *line, ptrdiff_t n) {
    switch (taps) {
        case 2: down_with(rows, weights, 2, bits, line, n); break;
        case 4: down_with(rows, weights, 4, bits, line, n); break;
        default: down_with(rows, weights, taps, bits, line, n);
    }
}
