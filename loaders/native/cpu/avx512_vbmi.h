/* The resize and tables with VBMI and VNNI, for Ice Lake, Zen 4 and later.
 *
 * One permute gathers four taps of one channel for up to 16 outputs, out of a window of 128 source bytes. VNNI
 * multiplies bytes by bytes, so each weight is split in three.
 */
#define VBMI __attribute__((target("avx512f,avx512bw,avx512vl,avx512vbmi,avx512vnni,bmi,bmi2,fma,movbe")))
#define MOST_TAPS 12 /* with more, a window serves so few outputs that the usual pass is as fast */

static int has_vbmi(void) {
    return runs_here() && __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vnni");
}

/* Neighbouring outputs whose first four taps all lie in one window. Each has four bytes of every array. */
struct Group {
    ptrdiff_t count, window;             /* how many outputs, and the window's first byte in the row */
    uint8_t red[64];                     /* where each tap's red is in the window */
    int8_t digits[MOST_TAPS / 4][3][64]; /* of the weights, in base 256 and from the lowest */
};

static void make_groups(Filter *f) {
    if (f->taps > MOST_TAPS) return;
    /* Outputs are at most MOST_TAPS + 1 pixels apart, so a window has room for three or more. */
    struct Group *group = f->groups = malloc((f->count / 3 + 1) * sizeof *group);
    for (ptrdiff_t x = 0; group && x < f->count; x += group++->count) {
        *group = (struct Group){.window = 3 * f->first[x]};
        for (ptrdiff_t i = 0; i < 16 && x + i < f->count; group->count = ++i) {
            const ptrdiff_t at = 3 * f->first[x + i] - group->window;
            if (at + 12 > WINDOW_BYTES) break;
            for (int t = 0; t < 4; t++) group->red[4 * i + t] = (uint8_t)(at + 3 * t);
            for (ptrdiff_t t = 0; t < f->taps; t++) {
                const int32_t biased = f->weights[(x + i) * f->taps + t] + 0x808080;
                UNROLLED for (int d = 0; d < 3; d++)
                    group->digits[t / 4][d][4 * i + t % 4] = (int8_t)((biased >> 8 * d & 255) - 128);
            }
        }
    }
}

ALWAYS_INLINE VBMI void across_groups(const Filter *f, const uint8_t *source[ROWS], uint8_t *planes[ROWS],
                                      ptrdiff_t pitch, int quads) {
    const __m512i half = _mm512_set1_epi32(1 << (BITS - 1 - 16));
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
                __m512i taps[MOST_TAPS / 4], sum = half;
                UNROLLED for (int q = 0; q < quads; q++) {
                    const uint8_t *window = from[row] + group->window + 12 * q;
                    taps[q] =
                        _mm512_permutex2var_epi8(_mm512_loadu_si512(window), places, _mm512_loadu_si512(window + 64));
                }
                UNROLLED for (int d = 2; d >= 0; d--) {
                    UNROLLED for (int q = 0; q < quads; q++)
                        sum = _mm512_dpbusd_epi32(sum, taps[q], _mm512_loadu_si512(group->digits[q][d]));
                    sum = d ? _mm512_slli_epi32(sum, 8) : _mm512_srai_epi32(sum, BITS);
                }
                sums[c] = sum;
            }
            const __m512i levels = _mm512_permutexvar_epi32(
                by_channel,
                _mm512_packus_epi16(_mm512_packs_epi32(sums[0], sums[1]), _mm512_packs_epi32(sums[2], sums[2])));
            _mm_mask_storeu_epi8(to[row] + x, used, _mm512_castsi512_si128(levels));
            _mm_mask_storeu_epi8(to[row] + x + pitch, used, _mm512_extracti32x4_epi32(levels, 1));
            _mm_mask_storeu_epi8(to[row] + x + 2 * pitch, used, _mm512_extracti32x4_epi32(levels, 2));
        }
    }
}

static VBMI void across_vbmi(const Filter *f, const uint8_t *source[ROWS], uint8_t *planes[ROWS], ptrdiff_t pitch) {
    if (!f->groups)
        across(f, source, planes, pitch);
    else if (f->taps <= 4)
        across_groups(f, source, planes, pitch, 1);
    else if (f->taps <= 8)
        across_groups(f, source, planes, pitch, 2);
    else
        across_groups(f, source, planes, pitch, 3);
}

/* As `down`, with each multiplication and its addition in one instruction. */
ALWAYS_INLINE VBMI void down_fused(const uint8_t **rows, const WeightPair *pairs, ptrdiff_t taps,
                                   uint8_t *restrict line, ptrdiff_t n) {
    const Vector zero = splat32(0);
    for (ptrdiff_t x = 0; x < n; x += VECTOR_BYTES) {
        Sums sums[4] = {{zero, zero}, {zero, zero}, {zero, zero}, {zero, zero}};
        for (ptrdiff_t t = 0; t < taps; t += 2) {
            Vector levels[4];
            zip_rows(rows[t] + x, rows[t + 1] + x, levels);
            UNROLLED for (int k = 0; k < 4; k++) {
                sums[k].high = _mm512_dpwssd_epi32(sums[k].high, levels[k], two_weights(pairs[t / 2].high));
                sums[k].low = _mm512_dpwssd_epi32(sums[k].low, levels[k], two_weights(pairs[t / 2].low));
            }
        }
        store_sums(line + x, sums);
    }
}

static VBMI void down_vnni(const Filter *f, ptrdiff_t y, const uint8_t **rows, uint8_t *line, ptrdiff_t n) {
    const WeightPair *pairs = f->pairs + y * f->taps / 2;
    switch (f->taps) {
    case 2: down_fused(rows, pairs, 2, line, n); break;
    case 4: down_fused(rows, pairs, 4, line, n); break;
    case 6: down_fused(rows, pairs, 6, line, n); break;
    case 8: down_fused(rows, pairs, 8, line, n); break;
    default: down_fused(rows, pairs, f->taps, line, n);
    }
}

static VBMI void look_up_vbmi(uint8_t *levels, const uint8_t table[256], ptrdiff_t n) {
    const Vector quarters[4] = {load_vector(table), load_vector(table + 64), load_vector(table + 128),
                                load_vector(table + 192)};
    ptrdiff_t i = 0;
    for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        const Vector places = load_vector(levels + i);
        const Vector low = _mm512_permutex2var_epi8(quarters[0], places, quarters[1]),
                     high = _mm512_permutex2var_epi8(quarters[2], places, quarters[3]);
        store_vector(levels + i, _mm512_mask_blend_epi8(_mm512_movepi8_mask(places), low, high));
    }
    look_up(levels + i, table, n - i);
}
