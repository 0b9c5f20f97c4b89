/* Samples to RGB, in 16 bits. Even and odd pixels have a vector each, which suits chroma of half the width. */

INLINE Vector even_bytes(Vector v) { return both(v, splat16(0xFF)); }
INLINE Vector odd_bytes(Vector v) { return shift_right16(v, 8); }
INLINE Vector thrice_plus(Vector nearer, Vector farther) {
    return add16(add16(nearer, nearer), add16(nearer, farther));
}

/* One component of chroma for the even and odd pixels from `x` on, less 128. */
INLINE void load_chroma(const SampleRows *rows, int kind, int c, ptrdiff_t x, Vector out[2]) {
    const uint8_t *nearer = rows->nearer[c], *farther = rows->farther[c];
    if (kind == FULL_CHROMA) {
        const Vector own = load_vector(nearer + x);
        out[0] = even_bytes(own), out[1] = odd_bytes(own);
    } else if (kind == HALF_HEIGHT) {
        const Vector own = load_vector(nearer + x), other = load_vector(farther + x),
                     rounding = splat16(rows->rounding[0] / 4);
        out[0] = shift_right16(add16(thrice_plus(even_bytes(own), even_bytes(other)), rounding), 2);
        out[1] = shift_right16(add16(thrice_plus(odd_bytes(own), odd_bytes(other)), rounding), 2);
    } else {
        Vector columns[3];
        UNROLLED for (int k = 0; k < 3; k++)
            columns[k] = thrice_plus(load_widened(nearer + x / 2 + k - 1), load_widened(farther + x / 2 + k - 1));
        const Vector own = add16(add16(columns[1], columns[1]), columns[1]);
        UNROLLED for (int odd = 0; odd < 2; odd++)
            out[odd] = shift_right16(add16(own, add16(columns[2 * odd], splat16(rows->rounding[odd]))), 4);
    }
    out[0] = subtract16(out[0], splat16(128)), out[1] = subtract16(out[1], splat16(128));
}

INLINE Vector green_part(Vector cb_and_cr) {
    return shift_right32(add32(multiply_add16(cb_and_cr, pair16(CB_TO_GREEN / 2, CR_TO_GREEN / 2)), splat32(1 << 14)),
                         15);
}

INLINE void to_rgb_from(const SampleRows *given, int kind, uint8_t *rgb, ptrdiff_t n) {
    const SampleRows rows = *given;
    for (ptrdiff_t x = 0; x < n; x += VECTOR_BYTES) {
        const Vector bytes = load_vector(rows.luma + x), luma[2] = {even_bytes(bytes), odd_bytes(bytes)};
        Vector cb[2], cr[2], red[2], green[2], blue[2];
        if (kind != GREY) load_chroma(&rows, kind, 0, x, cb), load_chroma(&rows, kind, 1, x, cr);
        UNROLLED for (int k = 0; k < 2; k++) {
            red[k] = green[k] = blue[k] = luma[k];
            if (kind == GREY) continue;
            /* Halving CR_TO_RED drops a bit, but none of the 256 results changes. */
            red[k] = add16(add16(luma[k], cr[k]), scale16(cr[k], splat16((CR_TO_RED - 65536) / 2)));
            blue[k] = add16(add16(luma[k], cb[k]), scale16(cb[k], splat16((CB_TO_BLUE - 65536) / 2)));
            green[k] =
                add16(luma[k], pack16(green_part(zip_low16(cb[k], cr[k])), green_part(zip_high16(cb[k], cr[k]))));
        }
        store_rgb(rgb + 3 * x, pack_bytes(red[0], red[1]), pack_bytes(green[0], green[1]),
                  pack_bytes(blue[0], blue[1]));
    }
}

static TARGET void to_rgb(const SampleRows *rows, uint8_t *rgb, ptrdiff_t n) {
    switch (rows->kind) {
    case GREY: to_rgb_from(rows, GREY, rgb, n); break;
    case FULL_CHROMA: to_rgb_from(rows, FULL_CHROMA, rgb, n); break;
    case HALF_HEIGHT: to_rgb_from(rows, HALF_HEIGHT, rgb, n); break;
    case HALF_WIDTH: to_rgb_from(rows, HALF_WIDTH, rgb, n);
    }
}
