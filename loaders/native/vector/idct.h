/* The inverse DCT of PARTS neighbouring blocks, one in each part. See jpeg/idct.h for the arithmetic. */

/* One pass over four columns. `in` has the four pairs of FREQUENCY, and `out` gets `size` vectors of 32-bit results. */
INLINE void idct_pass(const Vector in[4], Vector *out, int size, int shift, int level) {
    const Vector rounding = splat32((1 << (shift - 1)) + (level << shift));
    Vector even[4];
    if (size == 2) { /* its one weight needs 17 bits */
        const Vector half = multiply_add16(in[0], pair16(weights_for(2, 0)[0] / 2, 0));
        even[0] = add32(add32(half, half), rounding);
    }
    UNROLLED for (int k = 0; k < size / 4; k++) {
        const int32_t *w = weights_for(size, k);
        const Vector low = add32(multiply_add16(in[0], pair16(w[0], w[1])), rounding),
                     high = multiply_add16(in[1], pair16(w[2], w[3]));
        even[k] = add32(low, high), even[size / 2 - 1 - k] = subtract32(low, high);
    }
    UNROLLED for (int k = 0; k < size / 2; k++) {
        const int32_t *w = weights_for(size, k);
        const Vector odd = add32(multiply_add16(in[2], pair16(w[4], w[5])), multiply_add16(in[3], pair16(w[6], w[7])));
        out[k] = shift_right32(add32(even[k], odd), shift),
        out[size - 1 - k] = shift_right32(subtract32(even[k], odd), shift);
    }
}

/* `x[c]` has column c of each block, from the top down. */
INLINE void store_blocks(const Vector x[8], uint8_t *samples, ptrdiff_t pitch) {
    const Vector a = pack_bytes(x[0], x[4]), b = pack_bytes(x[1], x[5]), c = pack_bytes(x[2], x[6]),
                 d = pack_bytes(x[3], x[7]);
    const Vector x01 = zip_low8(a, b), x23 = zip_low8(c, d), x45 = zip_high8(a, b), x67 = zip_high8(c, d);
    const Vector top_left = zip_low16(x01, x23), top_right = zip_low16(x45, x67);
    const Vector bottom_left = zip_high16(x01, x23), bottom_right = zip_high16(x45, x67);
    store_halves(samples, samples + pitch, zip_low32(top_left, top_right));
    store_halves(samples + 2 * pitch, samples + 3 * pitch, zip_high32(top_left, top_right));
    store_halves(samples + 4 * pitch, samples + 5 * pitch, zip_low32(bottom_left, bottom_right));
    store_halves(samples + 6 * pitch, samples + 7 * pitch, zip_high32(bottom_left, bottom_right));
}

/* `x[c]` has four rows of column 2c, and then four of column 2c + 1. */
INLINE void store_reduced(const Vector *x, int size, uint8_t *samples, ptrdiff_t pitch) {
    static const uint8_t by_row[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    uint8_t blocks[PARTS][4][4];
    store_vector(blocks, shuffle8(pack_bytes(x[0], x[size / 4]), each_part(by_row)));
    UNROLLED for (int y = 0; y < size; y++) UNROLLED
        for (int part = 0; part < PARTS; part++) memcpy(samples + y * pitch + part * size, blocks[part][y], size);
}

INLINE int idct_to(const Blocks *given, int size) {
    const Blocks blocks = *given;
    const int rows_used = MAX(size, 4), vectors = size == 8 ? 8 : size / 2;
    Vector too_large = splat16(0), all_samples = splat16(0);
    for (size_t i = 0; i < blocks.count; i += PARTS) {
        const int16_t *from[PARTS];
        UNROLLED for (int part = 0; part < PARTS; part++)
            from[part] = block_at(&blocks, MIN(i + part, blocks.count - 1));
        Vector in[8], even[8], odd[8], rows[8], upper[8], lower[8], x[8];
        load_blocks(from, in);
        UNROLLED for (int k = 0; k < 8; k++) {
            const Vector steps = each_part(blocks.steps + 8 * k);
            too_large = either(too_large, scale16(in[k], steps)); /* zero within SAFE_PRODUCT */
            in[k] = multiply16(in[k], steps);
        }
        idct_pass(in, even, size, first_shift(size), 0), idct_pass(in + 4, odd, size, first_shift(size), 0);
        UNROLLED for (int y = 0; y < rows_used; y++) {
            rows[y] = pack16(even[y % size], odd[y % size]); /* where this saturates, a sample is far out of range */
            if (size < 8) too_large = either(too_large, scale16(rows[y], splat16(1)));
        }
        transpose32(rows), idct_pass(rows, upper, size, second_shift(size), SAFE_SAMPLE);
        if (size == 8) transpose32(rows + 4), idct_pass(rows + 4, lower, size, second_shift(size), SAFE_SAMPLE);
        UNROLLED for (int c = 0; c < vectors; c++) {
            x[c] = size == 8 ? pack16(upper[c], lower[c]) : pack16(upper[2 * c], upper[2 * c + 1]);
            all_samples = either(all_samples, x[c]);
            x[c] = subtract16(x[c], splat16(SAFE_SAMPLE - 128));
        }
        if (size == 8)
            store_blocks(x, blocks.samples + 8 * i, blocks.pitch);
        else
            store_reduced(x, size, blocks.samples + size * i, blocks.pitch);
    }
    return is_zero(either(too_large, both(all_samples, splat16(-2 * SAFE_SAMPLE))));
}

static TARGET int idct(const Blocks *blocks, int size) {
    return size == 8 ? idct_to(blocks, 8) : size == 4 ? idct_to(blocks, 4) : idct_to(blocks, 2);
}
