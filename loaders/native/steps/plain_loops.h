/* The loops of loops.h, written so that compilers vectorise them. No float is fused or reordered unasked, so all sets
 * agree. */
#include <math.h>

INLINE uint8_t float_to_byte(float value) { return (uint8_t)(int32_t)MAX(0.0f, MIN(value, 255.0f)); }

/* ---- Moving pixels ---- */

static TARGET void split(const uint8_t *restrict rgb, uint8_t *restrict red, uint8_t *restrict green,
                         uint8_t *restrict blue, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) red[i] = rgb[3 * i], green[i] = rgb[3 * i + 1], blue[i] = rgb[3 * i + 2];
}

static TARGET void join(const uint8_t *red, const uint8_t *green, const uint8_t *blue, uint8_t *restrict rgb,
                        ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) rgb[3 * i] = red[i], rgb[3 * i + 1] = green[i], rgb[3 * i + 2] = blue[i];
}

static TARGET void drop_alpha(const uint8_t *restrict pixels, int channels, uint8_t *restrict rgb, ptrdiff_t n) {
    for (ptrdiff_t i = 0; channels == 2 && i < n; i++) rgb[3 * i] = rgb[3 * i + 1] = rgb[3 * i + 2] = pixels[2 * i];
    for (ptrdiff_t i = 0; channels == 4 && i < n; i++)
        rgb[3 * i] = pixels[4 * i], rgb[3 * i + 1] = pixels[4 * i + 1], rgb[3 * i + 2] = pixels[4 * i + 2];
}

static TARGET void split_floats(const float *restrict rgb, float *restrict red, float *restrict green,
                                float *restrict blue, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) red[i] = rgb[3 * i], green[i] = rgb[3 * i + 1], blue[i] = rgb[3 * i + 2];
}

static TARGET void reverse(const uint8_t *restrict from, uint8_t *restrict to, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) to[i] = from[n - 1 - i];
}

/* At `d` past the second of the values. The cubic is that of Pillow's warps, which is sharper than that of its resize.
 * Pillow drops the result's fraction, so its last bit shows wherever it is about whole. A macro, since it takes
 * integers too. */
#define INTERPOLATE(v, taps, d)     \
    (taps == 1 ? v[1]               \
     : taps == 2                    \
         ? v[1] + (v[2] - v[1]) * d \
         : v[1] + d * ((v[2] - v[0]) + d * ((2 * (v[0] - v[1]) + v[2] - v[3]) + d * (v[1] - v[0] - v[2] + v[3]))))

INLINE void warp_with(const WarpedRow *given, uint8_t *const out[3], int n, int columns, int rows) {
    const WarpedRow w = *given;
    const int top = rows < 4, bottom = top + rows; /* among the four rows around a position */
    const ptrdiff_t pitch = w.pitch;
    const union {
        uint8_t bytes[4];
        uint32_t word;
    } shifts = {{0, 8, 16, 24}}; /* of each byte in a word, in either byte order */
    int32_t offsets[MAX_WARPED], levels[MAX_WARPED];
    uint32_t taps[4][MAX_WARPED];
    double across[MAX_WARPED], down[MAX_WARPED];
    for (int i = 0; i < n; i++) {
        const double x = position(w.x, w.first + i) - 0.5, y = position(w.y, w.first + i) - 0.5, left = floor(x),
                     above = floor(y);
        offsets[i] = ((int32_t)above - 1) * w.pitch + (int32_t)left - 1;
        across[i] = x - left, down[i] = y - above;
    }
    for (int c = 0; c < 3; c++) {
        uint8_t *restrict to = out[c];
        for (int i = 0; i < n; i++) UNROLLED
            for (int row = top; row < bottom; row++) memcpy(&taps[row][i], w.planes[c] + offsets[i] + row * pitch, 4);
        for (int i = 0; i < n; i++) {
            double column[4] = {0};
            UNROLLED for (int row = top; row < bottom; row++) {
                int32_t values[4];
                UNROLLED for (int k = 0; k < 4; k++)
                    values[k] = (int32_t)(taps[row][i] >> (shifts.word >> 8 * k & 255) & 255);
                column[row] = INTERPOLATE(values, columns, across[i]);
            }
            levels[i] = (int32_t)INTERPOLATE(column, rows, down[i]);
        }
        for (int i = 0; i < n; i++) to[i] = clamp_to_byte(levels[i]);
    }
}

static TARGET void warp_row(const WarpedRow *w, uint8_t *const out[3], int n) {
    switch (10 * w->columns + w->rows) {
    case 44: warp_with(w, out, n, 4, 4); break;
    case 41: warp_with(w, out, n, 4, 1); break;
    case 14: warp_with(w, out, n, 1, 4); break;
    case 21: warp_with(w, out, n, 2, 1); break;
    case 12: warp_with(w, out, n, 1, 2); break;
    default: warp_with(w, out, n, 2, 2);
    }
}

/* ---- Colour ---- */

static TARGET void extremes(const uint8_t *levels, ptrdiff_t n, int *least, int *most) {
    uint8_t low = 255, high = 0;
    for (ptrdiff_t i = 0; i < n; i++) low = MIN(low, levels[i]), high = MAX(high, levels[i]);
    *least = low, *most = high;
}

/* As torch's fused multiply-add: the product is exact in a double. */
INLINE float plus_product(float sum, float a, float b) { return (float)(sum + (double)a * b); }

static TARGET uint64_t grey(uint8_t *const planes[3], uint8_t *restrict to, ptrdiff_t n, Arithmetic arithmetic) {
    const uint8_t *red = planes[0], *green = planes[1], *blue = planes[2];
    if (arithmetic == AS_PILLOW)
        for (ptrdiff_t i = 0; i < n; i++)
            to[i] = (uint8_t)((19595u * red[i] + 38470u * green[i] + 7471u * blue[i] + 32768) >> 16);
    else
        for (ptrdiff_t i = 0; i < n; i++)
            to[i] = (uint8_t)(int32_t)plus_product(plus_product(red[i] * 0.2989f, green[i], 0.587f), blue[i], 0.114f);
    uint64_t total = 0;
    for (ptrdiff_t start = 0; start < n; start += 1 << 16) {
        uint32_t sum = 0;
        for (ptrdiff_t i = start; i < MIN(n, start + (1 << 16)); i++) sum += to[i];
        total += sum;
    }
    return total;
}

static TARGET void blend(uint8_t *restrict levels, const uint8_t *restrict base, ptrdiff_t n, double factor,
                         Arithmetic arithmetic) {
    const float share = (float)factor, rest = (float)(1 - factor);
    if (arithmetic == AS_PILLOW)
        for (ptrdiff_t i = 0; i < n; i++) levels[i] = float_to_byte(base[i] + share * (float)(levels[i] - base[i]));
    else
        for (ptrdiff_t i = 0; i < n; i++) levels[i] = float_to_byte(plus_product(levels[i] * share, base[i], rest));
}

static TARGET void blend_back(uint8_t *restrict levels, const uint8_t *restrict base, ptrdiff_t n, double factor) {
    const float rest = (float)(1 - factor);
    for (ptrdiff_t i = 0; i < n; i++)
        levels[i] = float_to_byte(plus_product(levels[i], (float)(base[i] - levels[i]), rest));
}

/* Without a branch, which would keep its loop from being vectorised. `is_first` is 0 or 1. */
INLINE int32_t choose(int32_t is_first, int32_t first, int32_t second) {
    return second ^ ((first ^ second) & -is_first);
}

/* A colour's largest and smallest channel; and, in the circle of hues, the two after the largest and its own place. */
typedef struct {
    int32_t most, least, behind, ahead, sixths;
} Channels;

INLINE Channels sort_channels(int32_t r, int32_t g, int32_t b) {
    const int32_t most = MAX(r, MAX(g, b)), is_red = r == most, is_green = g == most;
    return (Channels){most, MIN(r, MIN(g, b)), choose(is_red, g, choose(is_green, b, r)),
                      choose(is_red, b, choose(is_green, r, g)), choose(is_red, 0, 4 - 2 * is_green)};
}

/* A channel is the largest for two sixths of the circle around its own hue, the smallest opposite, and moves between.
 */
INLINE uint8_t channel_at(int32_t own, int32_t sixth, int32_t most, int32_t moving, int32_t least) {
    const int32_t apart = abs(2 * (sixth - own) + 1), nearest = MIN(apart, 12 - apart);
    return (uint8_t)choose(nearest == 1, most, choose(nearest == 3, moving, least));
}

/* As Pillow, with a byte for each of the three. Which values are floats and which doubles decides a few colours. */
INLINE void rgb_to_hsv(uint8_t *restrict first, uint8_t *restrict second, uint8_t *restrict third, ptrdiff_t n,
                       int32_t steps) {
    for (ptrdiff_t i = 0; i < n; i++) {
        const Channels c = sort_channels(first[i], second[i], third[i]);
        const float range = (float)(c.most - c.least), divisor = (float)MAX(c.most - c.least, 1);
        const float sixths =
            (float)((double)c.sixths + (float)(c.most - c.ahead) / divisor - (float)(c.most - c.behind) / divisor);
        const float turn = (float)(sixths * (1 / 6.0) + ((c.sixths == 0) & (c.ahead > c.behind)));
        first[i] = (uint8_t)((int32_t)(turn * 255.0) + steps);
        second[i] = (uint8_t)(int32_t)(255 * range / (float)MAX(c.most, 1));
        third[i] = (uint8_t)c.most;
    }
}

INLINE void hsv_to_rgb(uint8_t *restrict first, uint8_t *restrict second, uint8_t *restrict third, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) {
        const int32_t hue = choose(first[i] == 255, 0, first[i]), value = third[i];
        const int32_t sixth = (6 * hue + 1) * 257 >> 16, rest = 6 * hue - 255 * sixth;
        const float most = (float)value, share = (float)second[i] / 255, fraction = (float)rest / 255;
        const float is_odd = (float)(sixth & 1);
        const double fall = share * (is_odd * fraction + (1 - is_odd)) * (1.0 - (1 - is_odd) * fraction);
        const int32_t moving = (int32_t)(most * (1 - fall) + 0.5), least = (int32_t)(most * (1 - share) + 0.5f);
        first[i] = channel_at(0, sixth, value, moving, least);
        second[i] = channel_at(2, sixth, value, moving, least);
        third[i] = channel_at(4, sixth, value, moving, least);
    }
}

static TARGET void to_hsv(uint8_t *const planes[3], ptrdiff_t n, int32_t steps) {
    rgb_to_hsv(planes[0], planes[1], planes[2], n, steps);
}

static TARGET void from_hsv(uint8_t *const planes[3], ptrdiff_t n) { hsv_to_rgb(planes[0], planes[1], planes[2], n); }

INLINE void turn_hue_as_tensor(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue, ptrdiff_t n,
                               float turns) {
    const float unit = (float)(1 / 255.0), full = 255.999f;
    for (ptrdiff_t i = 0; i < n; i++) {
        const Channels c = sort_channels(red[i], green[i], blue[i]);
        const float most = (float)c.most * unit, range = most - (float)c.least * unit,
                    is_grey = (float)(c.most == c.least);
        const float divisor = range + is_grey, share = range / (most + is_grey);
        float hue =
            ((most - (float)c.ahead * unit) / divisor + (float)c.sixths - (most - (float)c.behind * unit) / divisor) *
                (float)(1 / 6.0) +
            1;
        hue = hue - floorf(hue) + turns;
        hue = 6 * (hue - floorf(hue));

        const int32_t whole = (int32_t)hue, sixth = choose(whole == 6, 0, whole);
        const float fall = share * (hue - (float)whole), is_odd = (float)(sixth & 1),
                    kept = is_odd * (1 - fall) + (1 - is_odd) * (fall + (1 - share));
        const int32_t largest = (int32_t)(most * full), moving = MIN((int32_t)(kept * most * full), 255),
                      least = (int32_t)((1 - share) * most * full);
        red[i] = channel_at(0, sixth, largest, moving, least), green[i] = channel_at(2, sixth, largest, moving, least),
        blue[i] = channel_at(4, sixth, largest, moving, least);
    }
}

static TARGET void turn_hue(uint8_t *const planes[3], ptrdiff_t n, float turns) {
    turn_hue_as_tensor(planes[0], planes[1], planes[2], n, turns);
}

static TARGET void standardise(const float *from, float *to, ptrdiff_t n, const float *restrict means,
                               const float *restrict deviations) {
    ptrdiff_t x = 0;
    for (; x + PERIOD <= n; x += PERIOD) {
        float block[PERIOD];
        for (int i = 0; i < PERIOD; i++) block[i] = (from[x + i] - means[i]) / deviations[i];
        memcpy(to + x, block, sizeof block);
    }
    for (int i = 0; x + i < n; i++) to[x + i] = (from[x + i] - means[i]) / deviations[i];
}

/* ---- Filters ---- */

static TARGET void smooth(const uint8_t *row, ptrdiff_t pitch, uint8_t *restrict out, ptrdiff_t n) {
    const uint8_t *above = row - pitch, *below = row + pitch;
    for (ptrdiff_t x = 0; x < n; x++) {
        const uint16_t sum = (uint16_t)(above[x - 1] + above[x] + above[x + 1] + row[x - 1] + 5 * row[x] + row[x + 1] +
                                        below[x - 1] + below[x] + below[x + 1] + 6);
        out[x] = (uint8_t)(sum / 13);
    }
}

static TARGET void to_floats(const uint8_t *restrict levels, float *restrict out, ptrdiff_t n) {
    for (ptrdiff_t x = 0; x < n; x++) out[x] = levels[x];
}

/* As many as one register holds. Left to itself, GCC keeps the sums below in memory. */
#ifdef VECTOR_BYTES
typedef float FloatLanes __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
#else
typedef float FloatLanes;
#endif

static TARGET void blur(const float *const *taps, const float *weights, int radius, float *restrict out, ptrdiff_t n) {
    for (ptrdiff_t x = 0; x < n; x += 4 * sizeof(FloatLanes) / sizeof(float)) {
        FloatLanes sums[4];
        UNROLLED for (int k = 0; k < 4; k++)
            sums[k] = weights[0] * ((const FloatLanes *)(taps[0] + x))[k];
        for (int t = radius; t > 0; t--) {
            const FloatLanes *before = (const FloatLanes *)(taps[-t] + x), *after = (const FloatLanes *)(taps[t] + x);
            UNROLLED for (int k = 0; k < 4; k++)
                sums[k] += weights[t] * (before[k] + after[k]);
        }
        UNROLLED for (int k = 0; k < 4; k++)
            ((FloatLanes *)(out + x))[k] = sums[k];
    }
}

static TARGET void round_sums(const float *sums, float margin, uint8_t *restrict out, uint8_t *restrict doubts,
                              ptrdiff_t n) {
    for (ptrdiff_t x = 0; x < n; x++) {
        const int32_t level = (int32_t)(sums[x] + (0.5f - margin));
        out[x] = (uint8_t)level, doubts[x] = (uint8_t)((int32_t)(sums[x] + (0.5f + margin)) - level);
    }
}

static TARGET void blur_in_order(const Doubtful *d) {
    const uint8_t *corners[MAX_DOUBTFUL];
    float sums[MAX_DOUBTFUL] = {0};
    for (int k = 0; k < MAX_DOUBTFUL; k++) corners[k] = d->corners[MIN(k, d->count - 1)];
    for (ptrdiff_t y = 0; y < d->rows; y++)
        for (ptrdiff_t x = 0; x < d->columns; x++) {
            const float weight = d->down[y] * d->across[x];
            UNROLLED for (int k = 0; k < MAX_DOUBTFUL; k++)
                sums[k] = fmaf(corners[k][y * d->pitch + x], weight, sums[k]);
        }
    for (int k = 0; k < d->count; k++) *d->outputs[k] = (uint8_t)(int32_t)rintf(sums[k]);
}

static TARGET void box(const uint8_t *const *taps, int count, uint32_t inner, uint32_t outer, uint32_t *restrict sums,
                       uint8_t *restrict out, ptrdiff_t n) {
    const uint8_t *first = taps[0], *last = taps[count - 1];
    memset(sums, 0, n * sizeof *sums);
    for (int t = 1; t < count - 1; t++) {
        const uint8_t *tap = taps[t];
        for (ptrdiff_t x = 0; x < n; x++) sums[x] += tap[x];
    }
    for (ptrdiff_t x = 0; x < n; x++)
        out[x] = (uint8_t)((sums[x] * inner + (uint32_t)(first[x] + last[x]) * outer + (1u << 23)) >> 24);
}

static const Loops LOOPS = {split,  join,      drop_alpha, split_floats, reverse,       warp_row, extremes,
                            grey,   blend,     blend_back, to_hsv,       from_hsv,      turn_hue, standardise,
                            smooth, to_floats, blur,       round_sums,   blur_in_order, box};
