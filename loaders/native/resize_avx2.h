/* The three passes of resize.c in AVX2. They give exactly the values of their portable twins. */
#include <immintrin.h>

#define WIDE __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline)) WIDE

static int has_avx2(void) { return __builtin_cpu_supports("avx2"); }

static void finish_stores(void) { _mm_sfence(); }

INLINE __m256i two_weights(const int16_t *weights) {
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return _mm256_set1_epi32(pair);
}

/* Sums that keep 7 bits of fraction, to bytes. Rounding them after the first pack takes half as many instructions. */
INLINE __m256i to_levels(__m256i a, __m256i b, __m256i c, __m256i d) {
    const __m256i over_128 = _mm256_set1_epi16(1 << 8);
    return _mm256_packus_epi16(_mm256_mulhrs_epi16(_mm256_packs_epi32(a, b), over_128),
                               _mm256_mulhrs_epi16(_mm256_packs_epi32(c, d), over_128));
}

/* One output pixel of two rows, a row in each lane, as 32-bit red, green, blue and an unused value. */
INLINE __m256i one_pixel(const uint8_t *upper, const uint8_t *lower, const int16_t *weights, Py_ssize_t taps,
                         __m256i bits) {
    /* Bring the same channel of two neighbours side by side in 16 bits, for a multiply-and-add. */
    const __m256i near = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const __m256i far = _mm256_broadcastsi128_si256(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
    __m256i sum = _mm256_setzero_si256();
    for (Py_ssize_t t = 0; t < taps; t += 4) {
        const __m256i four = _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)(upper + 3 * t))),
                                                     _mm_loadu_si128((const __m128i *)(lower + 3 * t)), 1);
        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(four, near), two_weights(weights + t)));
        if (t + 2 < taps)
            sum = _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(four, far), two_weights(weights + t + 2)));
    }
    return _mm256_srav_epi32(sum, bits);
}

INLINE void store_planes(uint8_t *to, Py_ssize_t pitch, __m128i red_green, __m128i blue) {
    _mm_storel_epi64((__m128i *)to, red_green);
    _mm_storel_epi64((__m128i *)(to + pitch), _mm_unpackhi_epi64(red_green, red_green));
    _mm_storel_epi64((__m128i *)(to + 2 * pitch), blue);
}

INLINE void across_with(const Filter *f, const uint8_t *source[2], uint8_t *planes[2], Py_ssize_t pitch, Py_ssize_t taps) {
    const __m256i bits = _mm256_set1_epi32(f->bits - 7);
    const __m256i by_channel = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    const uint8_t *upper = source[0], *lower = source[1];
    const Py_ssize_t *first = f->first, count = f->count;
    const int16_t *weights = f->weights;
    for (Py_ssize_t x = 0; x < count; x += 8) {
        __m256i quads[2];
#pragma GCC unroll 2
        for (int q = 0; q < 2; q++) {
            __m256i p[4];
#pragma GCC unroll 4
            for (int k = 0; k < 4; k++, first++, weights += taps)
                p[k] = one_pixel(upper + 3 * *first, lower + 3 * *first, weights, taps, bits);
            quads[q] = _mm256_shuffle_epi8(to_levels(p[0], p[1], p[2], p[3]), by_channel);
        }
        const __m256i red_green = _mm256_unpacklo_epi32(quads[0], quads[1]), blue = _mm256_unpackhi_epi32(quads[0], quads[1]);
        store_planes(planes[0] + x, pitch, _mm256_castsi256_si128(red_green), _mm256_castsi256_si128(blue));
        store_planes(planes[1] + x, pitch, _mm256_extracti128_si256(red_green, 1), _mm256_extracti128_si256(blue, 1));
    }
}

static WIDE void across_avx2(const Filter *f, const uint8_t *source[2], uint8_t *planes[2], Py_ssize_t pitch) {
    switch (f->taps) { /* with a constant count, the compiler unrolls the loop over the taps */
        case 2: across_with(f, source, planes, pitch, 2); break;
        case 4: across_with(f, source, planes, pitch, 4); break;
        case 6: across_with(f, source, planes, pitch, 6); break;
        case 8: across_with(f, source, planes, pitch, 8); break;
        default: across_with(f, source, planes, pitch, f->taps);
    }
}

INLINE void down_with(const uint8_t **rows, const int16_t *weights, Py_ssize_t taps, int bits, uint8_t *restrict line,
                      Py_ssize_t n) {
    const __m256i zero = _mm256_setzero_si256(), shift = _mm256_set1_epi32(bits - 7);
    for (Py_ssize_t x = 0; x < n; x += 32) {
        __m256i a = zero, b = zero, c = zero, d = zero;
        for (Py_ssize_t t = 0; t < taps; t += 2) {
            const __m256i pair = two_weights(weights + t);
            const __m256i upper = _mm256_loadu_si256((const __m256i *)(rows[t] + x));
            const __m256i lower = _mm256_loadu_si256((const __m256i *)(rows[t + 1] + x));
            const __m256i low = _mm256_unpacklo_epi8(upper, lower), high = _mm256_unpackhi_epi8(upper, lower);
            a = _mm256_add_epi32(a, _mm256_madd_epi16(_mm256_unpacklo_epi8(low, zero), pair));
            b = _mm256_add_epi32(b, _mm256_madd_epi16(_mm256_unpackhi_epi8(low, zero), pair));
            c = _mm256_add_epi32(c, _mm256_madd_epi16(_mm256_unpacklo_epi8(high, zero), pair));
            d = _mm256_add_epi32(d, _mm256_madd_epi16(_mm256_unpackhi_epi8(high, zero), pair));
        }
        _mm256_storeu_si256((__m256i *)(line + x), to_levels(_mm256_srav_epi32(a, shift), _mm256_srav_epi32(b, shift),
                                                             _mm256_srav_epi32(c, shift), _mm256_srav_epi32(d, shift)));
    }
}

static WIDE void down_avx2(const uint8_t **rows, const int16_t *weights, Py_ssize_t taps, int bits, uint8_t *line,
                           Py_ssize_t n) {
    switch (taps) {
        case 2: down_with(rows, weights, 2, bits, line, n); break;
        case 4: down_with(rows, weights, 4, bits, line, n); break;
        default: down_with(rows, weights, taps, bits, line, n);
    }
}

static WIDE void floats_avx2(const uint8_t *line, char *out, Py_ssize_t step, Py_ssize_t n, float scale, float shift) {
    const __m256 times = _mm256_set1_ps(scale), plus = _mm256_set1_ps(shift);
    const __m256i backwards = _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0);
    Py_ssize_t x = 0;
    for (; (step == 4 || step == -4) && x + 8 <= n; x += 8) {
        const __m256i levels = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(line + x)));
        __m256 values = _mm256_add_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(levels), times), plus);
        float *to = (float *)(out + x * step);
        if (step < 0) values = _mm256_permutevar8x32_ps(values, backwards), to -= 7;
        /* A batch is far larger than the cache, so write past the cache, and spare reading each line in first. */
        if ((uintptr_t)to % 32 == 0) _mm256_stream_ps(to, values);
        else _mm256_storeu_ps(to, values);
    }
    if (x < n) floats(line + x, out + x * step, step, n - x, scale, shift);
}

static const Passes AVX2 = {"avx2", NULL, across_avx2, down_avx2, floats_avx2};
