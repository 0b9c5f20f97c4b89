/* Every kernel in plain C. These say what the vector code must compute, and they serve any other CPU. */
#include "../jpeg/scan_loops.h"
#include "../kernels.h"

static int runs_here(void) { return 1; }

static void run_lanes(Entropy *e, int count, size_t rounds) { run_any_lanes(e, count, rounds); }

static int run_scan(const Progressive *p, Scan *s) { return run_any_scan(p, s); }
static void unfilter(const Scanlines *s) { unfilter_plainly(s); }

/* ---- The inverse DCT ---- */

/* `in` has a row for each frequency, in the order of FREQUENCY. Each of its first `columns` gives a row of `out`. */
ALWAYS_INLINE void transform_columns(int32_t in[8][8], int32_t out[8][8], int columns, int size, int shift) {
    UNROLLED for (int k = 0; k < size / 2; k++)
        for (int c = 0; c < columns; c++) {
            const int32_t *weights = weights_for(size, k);
            int32_t even = 1 << (shift - 1), odd = 0;
            UNROLLED for (int f = 0; f < 4; f++)
                even += weights[f] * in[f][c], odd += weights[4 + f] * in[4 + f][c];
            out[c][k] = (even + odd) >> shift, out[c][size - 1 - k] = (even - odd) >> shift;
        }
}

ALWAYS_INLINE int is_within(int32_t values[8][8], int rows, int columns, int32_t limit) {
    uint32_t all = 0;
    for (int r = 0; r < rows; r++)
        for (int c = 0; c < columns; c++) all |= (uint32_t)(values[r][c] + limit);
    return all < 2 * (uint32_t)limit;
}

ALWAYS_INLINE int idct_to(const Blocks *blocks, int size) {
    for (size_t i = 0; i < blocks->count; i++) {
        const int16_t *block = block_at(blocks, i);
        int32_t products[8][8], between[8][8], samples[8][8];
        for (int k = 0; k < 64; k++)
            products[k / 8 % 4 * 2 + k % 2][k / 32 * 4 + k % 8 / 2] = block[ZIGZAG_INDEX[k]] * blocks->steps[k];
        if (!is_within(products, 8, 8, SAFE_PRODUCT)) return 0;
        transform_columns(products, between, 8, size, first_shift(size));
        if (!is_within(between, 8, size, size == 8 ? 32768 : SAFE_PRODUCT)) return 0;
        transform_columns(between, samples, size, size, second_shift(size));
        if (!is_within(samples, size, size, SAFE_SAMPLE)) return 0;
        for (int y = 0; y < size; y++)
            for (int x = 0; x < size; x++)
                blocks->samples[y * blocks->pitch + i * size + x] = clamp_to_byte(samples[y][x] + 128);
    }
    return 1;
}

static int idct(const Blocks *blocks, int size) {
    return size == 8 ? idct_to(blocks, 8) : size == 4 ? idct_to(blocks, 4) : idct_to(blocks, 2);
}

/* ---- Colour ---- */

static inline int chroma_at(const SampleRows *rows, int c, ptrdiff_t x) {
    const uint8_t *nearer = rows->nearer[c], *farther = rows->farther[c];
    if (rows->kind == GREY) return 128;
    if (rows->kind == FULL_CHROMA) return nearer[x];
    const ptrdiff_t own = rows->kind == HALF_WIDTH ? x / 2 : x,
                    other = rows->kind == HALF_WIDTH ? own + (x & 1 ? 1 : -1) : x;
    return (3 * (3 * nearer[own] + farther[own]) + 3 * nearer[other] + farther[other] + rows->rounding[x & 1]) >> 4;
}

static void to_rgb(const SampleRows *given, uint8_t *rgb, ptrdiff_t n) {
    const SampleRows rows = *given;
    for (ptrdiff_t x = 0; x < n; x++) {
        const int luma = rows.luma[x], cb = chroma_at(&rows, 0, x) - 128, cr = chroma_at(&rows, 1, x) - 128;
        rgb[3 * x] = clamp_to_byte(luma + ((CR_TO_RED * cr + 32768) >> 16));
        rgb[3 * x + 1] = clamp_to_byte(luma + ((CB_TO_GREEN * cb + CR_TO_GREEN * cr + 32768) >> 16));
        rgb[3 * x + 2] = clamp_to_byte(luma + ((CB_TO_BLUE * cb + 32768) >> 16));
    }
}

/* ---- Resizing ---- */

/* Each 64-bit sum holds two sums of 32 bits. That halves the multiplications, whether or not the compiler vectorises.
 * Both halves start from BIAS, so that neither is ever negative and borrows from the other. */
#define HALVES 0x100000001u
#define BIAS (1u << 31)
#define FIRST_SUMS ((BIAS + (1 << (BITS - 1))) * (uint64_t)HALVES)

static inline uint8_t to_level(uint64_t sums, int half) {
    return clamp_to_byte((int)((uint32_t)(sums >> 32 * half) >> BITS) - (int)(BIAS >> BITS));
}

static inline uint64_t four_bytes(const uint8_t *at) {
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

/* The byte at `place` in each half, times the weight. */
static inline uint64_t weighed(uint64_t bytes, int place, int64_t weight) {
    return (bytes >> 8 * place & 255 * (uint64_t)HALVES) * (uint64_t)weight;
}

static void across(const Filter *f, const uint8_t *source[ROWS], uint8_t *planes[ROWS], ptrdiff_t pitch) {
    const ptrdiff_t taps = f->taps, count = f->count;
    for (int row = 0; row < ROWS; row += 2)
        for (ptrdiff_t x = 0; x < count; x++) {
            const uint8_t *upper = source[row] + 3 * f->first[x], *lower = source[row + 1] + 3 * f->first[x];
            const int32_t *weight = f->weights + x * taps, *end = weight + taps;
            uint64_t red = FIRST_SUMS, green = FIRST_SUMS, blue = FIRST_SUMS;
            for (; weight < end; weight++, upper += 3, lower += 3) {
                const uint64_t both = four_bytes(upper) | four_bytes(lower) << 32;
                red += weighed(both, 0, *weight), green += weighed(both, 1, *weight), blue += weighed(both, 2, *weight);
            }
            uint8_t *const above = planes[row] + x, *const below = planes[row + 1] + x;
            above[0] = to_level(red, 0), above[pitch] = to_level(green, 0), above[2 * pitch] = to_level(blue, 0);
            below[0] = to_level(red, 1), below[pitch] = to_level(green, 1), below[2 * pitch] = to_level(blue, 1);
        }
}

static void down(const Filter *f, ptrdiff_t y, const uint8_t **rows, uint8_t *line, ptrdiff_t n) {
    const ptrdiff_t taps = f->taps;
    const int32_t *weights = f->weights + y * taps;
    for (ptrdiff_t x = 0; x < n; x += 8, line += 8) {
        uint64_t a = FIRST_SUMS, b = FIRST_SUMS, c = FIRST_SUMS, d = FIRST_SUMS;
        for (ptrdiff_t t = 0; t < taps; t++) {
            const uint8_t *const from = rows[t] + x;
            const uint64_t bytes = four_bytes(from) | four_bytes(from + 4) << 32;
            a += weighed(bytes, 0, weights[t]), b += weighed(bytes, 1, weights[t]);
            c += weighed(bytes, 2, weights[t]), d += weighed(bytes, 3, weights[t]);
        }
        line[0] = to_level(a, 0), line[1] = to_level(b, 0), line[2] = to_level(c, 0), line[3] = to_level(d, 0);
        line[4] = to_level(a, 1), line[5] = to_level(b, 1), line[6] = to_level(c, 1), line[7] = to_level(d, 1);
    }
}

/* ---- Pixel steps ---- */

static void look_up(uint8_t *levels, const uint8_t table[256], ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) levels[i] = table[levels[i]];
}

#define TARGET
#define INLINE ALWAYS_INLINE
#include "../md5/blocks.h"
#include "../steps/plain_loops.h"

const Kernels PORTABLE = {"portable", runs_here, run_lanes, idct,   to_rgb,     NULL,     across,  down,
                          NULL,       NULL,      look_up,   &LOOPS, md5_blocks, run_scan, unfilter};
