/* The pass across with VBMI and VNNI, for Ice Lake, Zen 4 and later.
 *
 * One permute gathers four taps of one channel for up to 16 outputs, out of a window of 128 source bytes. VNNI
 * multiplies bytes by bytes, so each weight is split in two.
 */
#define VBMI __attribute__((target("avx512f,avx512bw,avx512vl,avx512vbmi,avx512vnni")))
#define MOST_TAPS 8 /* with more, a window serves so few outputs that the usual pass is as fast */

static int has_vbmi(void) {
    return runs_here() && __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vnni");
}

/* Neighbouring outputs whose first four taps all lie in one window. Each has four bytes of every array. */
struct Group {
    ptrdiff_t count, window; /* how many outputs, and the window's first byte in the row */
    uint8_t red[64];          /* where each tap's red is in the window */
    struct { int8_t high[64], low[64]; } weights[MOST_TAPS / 4];
};

static void make_groups(Filter *f) {
    if (f->taps > MOST_TAPS) return;
    /* Outputs are at most MOST_TAPS / 2 pixels apart, so a window has room for four or more. */
    struct Group *group = f->groups = malloc((f->count / 4 + 1) * sizeof *group);
    for (ptrdiff_t x = 0; group && x < f->count; x += group++->count) {
        *group = (struct Group){.window = 3 * f->first[x]};
        for (ptrdiff_t i = 0; i < 16 && x + i < f->count; group->count = ++i) {
            const ptrdiff_t at = 3 * f->first[x + i] - group->window;
            if (at + 12 > WINDOW_BYTES) break;
            for (int t = 0; t < 4; t++) group->red[4 * i + t] = (uint8_t)(at + 3 * t);
            for (ptrdiff_t t = 0; t < f->taps; t++) {
                const int weight = f->weights[(x + i) * f->taps + t], high = (weight + 128) >> 8;
                group->weights[t / 4].high[4 * i + t % 4] = (int8_t)high;
                group->weights[t / 4].low[4 * i + t % 4] = (int8_t)(weight - 256 * high);
            }
        }
    }
}

ALWAYS_INLINE VBMI void across_groups(const Filter *f, const uint8_t *source[ROWS], uint8_t *planes[ROWS], ptrdiff_t pitch,
                                      int quads) {
    const __m512i half = _mm512_set1_epi32(1 << (f->bits - 1)), bits = _mm512_set1_epi32(f->bits);
    const __m512i by_channel = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const uint8_t *const from[ROWS] = {source[0], source[1], source[2], source[3]};
    uint8_t *const to[ROWS] = {planes[0], planes[1], planes[2], planes[3]};
    const struct Group *group = f->groups;
    for (ptrdiff_t x = 0, count = f->count; x < count; x += group++->count) {
        const __m512i red = _mm512_loadu_si512(group->red);
        const __mmask16 used = (__mmask16)((1 << group->count) - 1);
        UNROLLED for (int row = 0; row < ROWS; row++) {
            __m512i sums[3];
            UNROLLED for (int c = 0; c < 3; c++) {
                const __m512i places = _mm512_add_epi8(red, _mm512_set1_epi8((char)c));
                __m512i high = _mm512_setzero_si512(), low = half;
                for (int q = 0; q < quads; q++) {
                    const uint8_t *window = from[row] + group->window + 12 * q;
                    const __m512i taps = _mm512_permutex2var_epi8(_mm512_loadu_si512(window), places, _mm512_loadu_si512(window + 64));
                    high = _mm512_dpbusd_epi32(high, taps, _mm512_loadu_si512(group->weights[q].high));
                    low = _mm512_dpbusd_epi32(low, taps, _mm512_loadu_si512(group->weights[q].low));
                }
                sums[c] = _mm512_srav_epi32(_mm512_add_epi32(_mm512_slli_epi32(high, 8), low), bits);
            }
            const __m512i levels = _mm512_permutexvar_epi32(
                by_channel, _mm512_packus_epi16(_mm512_packs_epi32(sums[0], sums[1]), _mm512_packs_epi32(sums[2], sums[2])));
            _mm_mask_storeu_epi8(to[row] + x, used, _mm512_castsi512_si128(levels));
            _mm_mask_storeu_epi8(to[row] + x + pitch, used, _mm512_extracti32x4_epi32(levels, 1));
            _mm_mask_storeu_epi8(to[row] + x + 2 * pitch, used, _mm512_extracti32x4_epi32(levels, 2));
        }
    }
}

static VBMI void across_vbmi(const Filter *f, const uint8_t *source[ROWS], uint8_t *planes[ROWS], ptrdiff_t pitch) {
    if (!f->groups) across(f, source, planes, pitch);
    else if (f->taps <= 4) across_groups(f, source, planes, pitch, 1);
    else across_groups(f, source, planes, pitch, 2);
}
