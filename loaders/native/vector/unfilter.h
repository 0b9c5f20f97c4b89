/* A PNG's filters, undone on many rows at once. A pixel needs those to its left and above, so each row runs one pixel
 * behind the row above it. Each 32 bits of a vector hold the current pixel of one row:
 *
 *   row 0   . . . . . . x
 *   row 1   . . . . . x
 *   row 2   . . . . x
 */
#define WAVE_ROWS (4 * PARTS)

/* The prediction left + above - corner is as far from the greater of the two as the corner is above the lesser. */
INLINE Vector paeth8(Vector left, Vector above, Vector corner) {
    const Vector greater = most8(left, above), lesser = least8(left, above);
    const Vector to_lesser = excess8(greater, corner), to_greater = excess8(corner, lesser);
    const Vector other = choose8(to_lesser, excess8(to_greater, to_lesser), lesser, corner);
    return choose8(to_greater, excess8(to_lesser, to_greater), greater, other);
}

INLINE void unfilter_wave(const Scanlines *s, int first) {
    const ptrdiff_t step = s->pixel_bytes, pixels = s->bytes / step;
    const uint8_t *from[4][PARTS], *top = s->rows + (first - 1) * s->pitch;
    uint8_t *to[4][PARTS];
    int32_t uses[4][WAVE_ROWS]; /* the left pixel, the one above, the corner, the mean */
    int8_t widening[16], narrowing[16];
    for (int row = 0; row < WAVE_ROWS; row++) {
        const ptrdiff_t start = (first + row) * s->pitch - row * step;
        const int filter = s->filters[first + row];
        from[row % 4][row / 4] = s->filtered + start, to[row % 4][row / 4] = s->rows + start;
        uses[0][row] = -(filter == FROM_LEFT || filter == PAETH),
        uses[1][row] = -(filter == FROM_ABOVE || filter == PAETH);
        uses[2][row] = -(filter == PAETH), uses[3][row] = -(filter == FROM_MEAN);
    }
    memset(widening, -1, sizeof widening), memset(narrowing, -1, sizeof narrowing);
    for (int pixel = 0; pixel < 4; pixel++)
        for (int byte = 0; byte < step; byte++)
            widening[4 * pixel + byte] = (int8_t)(step * pixel + byte),
                                 narrowing[step * pixel + byte] = (int8_t)(4 * pixel + byte);

    const Vector uses_left = load_vector(uses[0]), uses_above = load_vector(uses[1]),
                 uses_corner = load_vector(uses[2]), uses_mean = load_vector(uses[3]), widen = each_part(widening),
                 narrow = each_part(narrowing);
    Vector left = splat16(0), corner = left;
    for (ptrdiff_t x = 0; x < pixels + WAVE_ROWS - 1; x += 4) {
        Vector v[4];
        UNROLLED for (int k = 0; k < 4; k++)
            v[k] = shuffle8(load_parts(from[k], x * step), widen);
        transpose32(v);
        UNROLLED for (int k = 0; k < 4; k++) {
            int32_t highest;
            memcpy(&highest, top + (x + k) * step, sizeof highest);
            const Vector above = shift_in32(left, splat32(highest));
            /* With zeros for the pixels that it does not use, each of the other filters is Paeth's. */
            const Vector predicted = paeth8(both(left, uses_left), both(above, uses_above), both(corner, uses_corner));
            v[k] = left = add8(add8(v[k], both(mean8(left, above), uses_mean)), predicted), corner = above;
        }
        transpose32(v);
        UNROLLED for (int k = 0; k < 4; k++)
            store_parts(to[k], x * step, shuffle8(v[k], narrow));
    }
}

static TARGET void unfilter(const Scanlines *s) {
    int needs_left = 0;
    for (int row = 0; row < PNG_ROWS; row++)
        needs_left |= s->filters[row] != UNFILTERED && s->filters[row] != FROM_ABOVE;
    if (!needs_left) unfilter_plainly(s);
    for (int first = 0; needs_left && first < PNG_ROWS; first += WAVE_ROWS) unfilter_wave(s, first);
}
