/* The loops of loops.h, written so that compilers vectorise them. No float is fused or reordered, so all sets agree. */
#include <math.h>

INLINE uint8_t float_to_byte(float value) { return (uint8_t)(int32_t)MAX(0.0f, MIN(value, 255.0f)); }

/* ---- Moving pixels ---- */

static TARGET void split(const uint8_t *restrict rgb, uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) red[i] = rgb[3 * i], green[i] = rgb[3 * i + 1], blue[i] = rgb[3 * i + 2];
}

static TARGET void join(const uint8_t *red, const uint8_t *green, const uint8_t *blue, uint8_t *restrict rgb, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) rgb[3 * i] = red[i], rgb[3 * i + 1] = green[i], rgb[3 * i + 2] = blue[i];
}

static TARGET void reverse(const uint8_t *restrict from, uint8_t *restrict to, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) to[i] = from[n - 1 - i];
}

/* What the taps beside a position's own pixel weigh: the one before it, and the two after. The cubic is that of Pillow's
 * warps, which is sharper than that of its resize. */
INLINE void weigh_taps(float d, int taps, float weights[3][MAX_WARPED], int i) {
    if (taps == 2) weights[1][i] = d;
    if (taps == 4) weights[0][i] = -d * (1 - d) * (1 - d), weights[1][i] = d * (1 + d * (1 - d)), weights[2][i] = d * d * (d - 1);
}

/* From differences, so that a flat colour stays exact: the result is rounded down, and would otherwise lose a level. */
INLINE float interpolate(const float values[4], int taps, float weights[3][MAX_WARPED], int i) {
    const float own = values[1];
    if (taps == 1) return own;
    if (taps == 2) return own + weights[1][i] * (values[2] - own);
    return own + (weights[0][i] * (values[0] - own) + weights[1][i] * (values[2] - own) + weights[2][i] * (values[3] - own));
}

INLINE void warp_with(const WarpedRow *given, uint8_t *const out[3], int n, int columns, int rows) {
    const WarpedRow w = *given;
    const int top = rows < 4, bottom = top + rows; /* among the four rows around a position */
    const ptrdiff_t pitch = w.pitch;
    const union { uint8_t bytes[4]; uint32_t word; } shifts = {{0, 8, 16, 24}}; /* of each byte in a word, in either byte order */
    int32_t offsets[MAX_WARPED];
    uint32_t taps[4][MAX_WARPED];
    float across[3][MAX_WARPED], down[3][MAX_WARPED];
    for (int i = 0; i < n; i++) {
        const double x = position(w.x, w.first + i) + 0.5, y = position(w.y, w.first + i) + 0.5;
        const int32_t right = (int32_t)x, below = (int32_t)y;
        offsets[i] = (below - 2) * w.pitch + right - 2;
        weigh_taps((float)(x - right), columns, across, i), weigh_taps((float)(y - below), rows, down, i);
    }
    for (int c = 0; c < 3; c++) {
        uint8_t *restrict to = out[c];
        for (int i = 0; i < n; i++)
            UNROLLED for (int row = top; row < bottom; row++) memcpy(&taps[row][i], w.planes[c] + offsets[i] + row * pitch, 4);
        for (int i = 0; i < n; i++) {
            float column[4] = {0}, values[4];
            UNROLLED for (int row = top; row < bottom; row++) {
                UNROLLED for (int k = 0; k < 4; k++) values[k] = (float)(int32_t)(taps[row][i] >> (shifts.word >> 8 * k & 255) & 255);
                column[row] = interpolate(values, columns, across, i);
            }
            to[i] = float_to_byte(interpolate(column, rows, down, i) + w.rounding);
        }
    }
}

static TARGET void warp(const WarpedRow *w, uint8_t *const out[3], int n) {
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
        for (ptrdiff_t i = 0; i < n; i++) to[i] = (uint8_t)((19595u * red[i] + 38470u * green[i] + 7471u * blue[i] + 32768) >> 16);
    else
        for (ptrdiff_t i = 0; i < n; i++) to[i] = (uint8_t)(int32_t)plus_product(plus_product(red[i] * 0.2989f, green[i], 0.587f), blue[i], 0.114f);
    uint64_t total = 0;
    for (ptrdiff_t start = 0; start < n; start += 1 << 16) {
        uint32_t sum = 0;
        for (ptrdiff_t i = start; i < MIN(n, start + (1 << 16)); i++) sum += to[i];
        total += sum;
    }
    return total;
}

static TARGET void blend(uint8_t *restrict levels, const uint8_t *restrict base, ptrdiff_t n, double factor, Arithmetic arithmetic) {
    const float share = (float)factor, rest = (float)(1 - factor);
    if (arithmetic == AS_PILLOW)
        for (ptrdiff_t i = 0; i < n; i++) levels[i] = float_to_byte(base[i] + share * (float)(levels[i] - base[i]));
    else
        for (ptrdiff_t i = 0; i < n; i++) levels[i] = float_to_byte(plus_product(levels[i] * share, base[i], rest));
}

static TARGET void blend_back(uint8_t *restrict levels, const uint8_t *restrict base, ptrdiff_t n, double factor) {
    const float rest = (float)(1 - factor);
    for (ptrdiff_t i = 0; i < n; i++) levels[i] = float_to_byte(plus_product(levels[i], (float)(base[i] - levels[i]), rest));
}

/* A hue runs from 0 to 6 * 255 here. In each sixth, one channel is the largest, one the smallest, and one moves between. */
INLINE void turn_hue_as(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue, ptrdiff_t n, double turns,
                        Arithmetic arithmetic) {
    const int32_t steps = (int32_t)(turns * 255) & 255;
    const float shift = (float)(1530 * (turns - floor(turns)));
    for (ptrdiff_t i = 0; i < n; i++) {
        const float r = red[i], g = green[i], b = blue[i];
        const float most = MAX(r, MAX(g, b)), range = most - MIN(r, MIN(g, b));
        const float signed_sixths = r == most ? g - b : g == most ? 2 * range + b - r : 4 * range + r - g;
        const float sixths = signed_sixths < 0 ? signed_sixths + 6 * range : signed_sixths;
        float hue, drop; /* how far a channel falls below the largest, for each of the 255 steps of a sixth */
        if (arithmetic == AS_PILLOW) { /* which keeps hue and saturation in a byte each */
            hue = (float)(6 * (((int32_t)(42.5f * sixths / MAX(range, 1.0f)) + steps) & 255));
            drop = most * (float)(int32_t)(255 * range / MAX(most, 1.0f)) * (1 / 65025.0f);
        } else {
            hue = 255 * sixths / MAX(range, 1.0f) + shift, drop = range * (1 / 255.0f);
            hue = hue < 1530 ? hue : hue - 1530;
        }
        const float falls[3] = {MIN(hue - 255, 1275 - hue), MAX(255 - hue, hue - 765), MAX(765 - hue, hue - 1275)};
        uint8_t levels[3];
        UNROLLED for (int c = 0; c < 3; c++) {
            const float value = most - drop * MAX(0.0f, MIN(falls[c], 255.0f));
            levels[c] = (uint8_t)(int32_t)(arithmetic == AS_PILLOW ? value + 0.5f : value * (255.999f / 255));
        }
        red[i] = levels[0], green[i] = levels[1], blue[i] = levels[2];
    }
}

static TARGET void turn_hue(uint8_t *const planes[3], ptrdiff_t n, double turns, Arithmetic arithmetic) {
    if (arithmetic == AS_PILLOW) turn_hue_as(planes[0], planes[1], planes[2], n, turns, AS_PILLOW);
    else turn_hue_as(planes[0], planes[1], planes[2], n, turns, AS_TENSOR);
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

static TARGET void blur_down(const uint8_t *const *rows, const float *weights, int radius, float *restrict line, ptrdiff_t n) {
    const uint8_t *centre = rows[0];
    for (ptrdiff_t x = 0; x < n; x++) line[x] = weights[0] * centre[x];
    for (int t = 1; t <= radius; t++) {
        const uint8_t *above = rows[-t], *below = rows[t];
        const float weight = weights[t];
        for (ptrdiff_t x = 0; x < n; x++) line[x] += weight * (float)(above[x] + below[x]);
    }
}

static TARGET void blur_across(const float *line, const float *weights, int radius, float *restrict sums, uint8_t *restrict out, ptrdiff_t n) {
    for (ptrdiff_t x = 0; x < n; x++) sums[x] = 0.5f + weights[0] * line[x];
    for (int t = 1; t <= radius; t++) {
        const float weight = weights[t], *left = line - t, *right = line + t;
        for (ptrdiff_t x = 0; x < n; x++) sums[x] += weight * (left[x] + right[x]);
    }
    for (ptrdiff_t x = 0; x < n; x++) out[x] = (uint8_t)(int32_t)sums[x];
}

static TARGET void box(const uint8_t *const *taps, int count, uint32_t inner, uint32_t outer, uint32_t *restrict sums,
                       uint8_t *restrict out, ptrdiff_t n) {
    const uint8_t *first = taps[0], *last = taps[count - 1];
    memset(sums, 0, n * sizeof *sums);
    for (int t = 1; t < count - 1; t++) {
        const uint8_t *tap = taps[t];
        for (ptrdiff_t x = 0; x < n; x++) sums[x] += tap[x];
    }
    for (ptrdiff_t x = 0; x < n; x++) out[x] = (uint8_t)((sums[x] * inner + (uint32_t)(first[x] + last[x]) * outer + (1u << 23)) >> 24);
}

/* ---- Noise ---- */

/* MurmurHash3's last step, in which every bit of the input reaches every bit of the output. */
INLINE uint32_t scramble(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu, bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    return bits ^ bits >> 16;
}

/* The Box-Muller transform. libm's functions would not be vectorised, so the logarithm and the sine are short series. */
static TARGET void normals(uint32_t seed, uint32_t first, float *restrict out, int pairs) {
    for (ptrdiff_t i = 0; i < pairs; i++) {
        const uint32_t one = scramble(scramble(first + (uint32_t)i) + seed), other = scramble(one + 0x9E3779B9u);
        float uniform = (float)(int32_t)((one >> 8) + 1);
        uint32_t bits;
        memcpy(&bits, &uniform, 4);
        const float halvings = (float)(24 + 127 - (int32_t)(bits >> 23));
        bits = (bits & 0x7FFFFF) | 0x3F800000, memcpy(&uniform, &bits, 4); /* now from 1 to 2 */
        const float z = (uniform - 1) / (uniform + 1), zz = z * z;
        const float minus_log = halvings * 0.69314718f - 2 * z * (1 + zz * (1 / 3.0f + zz * (1 / 5.0f + zz * (1 / 7.0f + zz * (1 / 9.0f)))));
        const float length = sqrtf(2 * MAX(minus_log, 0.0f));
        const float half = (float)(int32_t)other * (1.5707963f / 2147483648.0f), hh = half * half; /* of the angle */
        const float sine = half * (1 - hh * (1 / 6.0f - hh * (1 / 120.0f - hh * (1 / 5040.0f - hh * (1 / 362880.0f)))));
        const float cosine = sqrtf(MAX(1 - sine * sine, 0.0f));
        out[i] = length * (1 - 2 * sine * sine), out[pairs + i] = length * 2 * sine * cosine;
    }
}

static const Loops LOOPS = {split, join, reverse, warp, extremes, grey, blend, blend_back, turn_hue, smooth, blur_down, blur_across, box, normals};
