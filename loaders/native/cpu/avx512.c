/* For Skylake's Xeons, Zen 4 and later. x86.h and avx2.c say what each operation does. */
#include "../kernels.h"
#ifdef HAS_X86_KERNELS
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512vl,bmi,bmi2,fma,movbe")))
#define INLINE ALWAYS_INLINE TARGET
#define OP(name) _mm512_##name
#define WHOLE(name) _mm512_##name##_si512
#define PARTS 4
typedef __m512i Vector;
typedef __m512 FloatVector;

#include "x86.h"

static int runs_here(void) {
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") && has_haswell_instructions();
}

INLINE int is_zero(Vector v) { return !_mm512_test_epi32_mask(v, v); }
INLINE Vector each_part(const void *from) { return _mm512_broadcast_i32x4(load_part(from)); }
INLINE Vector load_as_words(const uint8_t *from) { return _mm512_cvtepu8_epi32(load_part(from)); }
INLINE Vector load_widened(const uint8_t *from) {
    return _mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)from));
}

INLINE Vector choose8(Vector a, Vector b, Vector yes, Vector no) {
    return _mm512_mask_blend_epi8(_mm512_cmple_epu8_mask(a, b), no, yes);
}
INLINE Vector shift_in32(Vector v, Vector first) { return _mm512_alignr_epi32(v, first, 15); }

INLINE Vector load_parts(const uint8_t *const from[PARTS], ptrdiff_t offset) {
    Vector v = _mm512_castsi128_si512(load_part(from[0] + offset));
    v = _mm512_inserti32x4(v, load_part(from[1] + offset), 1);
    v = _mm512_inserti32x4(v, load_part(from[2] + offset), 2);
    return _mm512_inserti32x4(v, load_part(from[3] + offset), 3);
}

INLINE void store_parts(uint8_t *const to[PARTS], ptrdiff_t offset, Vector v) {
    store_part(to[0] + offset, _mm512_castsi512_si128(v)), store_part(to[1] + offset, _mm512_extracti32x4_epi32(v, 1));
    store_part(to[2] + offset, _mm512_extracti32x4_epi32(v, 2)),
        store_part(to[3] + offset, _mm512_extracti32x4_epi32(v, 3));
}

INLINE void store_halves(uint8_t *low, uint8_t *high, Vector v) {
    v = _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), v);
    _mm256_storeu_si256((__m256i *)low, _mm512_castsi512_si256(v));
    _mm256_storeu_si256((__m256i *)high, _mm512_extracti64x4_epi64(v, 1));
}

/* One permute puts half a block in order, and the four blocks then trade parts. */
INLINE void load_blocks(const int16_t *const blocks[PARTS], Vector out[8]) {
    UNROLLED for (int half = 0; half < 2; half++, out += 4) {
        Vector v[PARTS];
        UNROLLED for (int k = 0; k < PARTS; k++)
            v[k] = _mm512_permutex2var_epi16(load_vector(blocks[k]), load_vector(ZIGZAG_INDEX + 32 * half),
                                             load_vector(blocks[k] + 32));
        const Vector a = _mm512_shuffle_i64x2(v[0], v[1], 0x44), b = _mm512_shuffle_i64x2(v[2], v[3], 0x44);
        const Vector c = _mm512_shuffle_i64x2(v[0], v[1], 0xEE), d = _mm512_shuffle_i64x2(v[2], v[3], 0xEE);
        out[0] = _mm512_shuffle_i64x2(a, b, 0x88), out[1] = _mm512_shuffle_i64x2(a, b, 0xDD);
        out[2] = _mm512_shuffle_i64x2(c, d, 0x88), out[3] = _mm512_shuffle_i64x2(c, d, 0xDD);
    }
}

#include "../vector/all.h"
#include "avx512_vbmi.h"

const Kernels AVX512 = {"avx512", runs_here,     run_lanes, idct,   to_rgb,     NULL,     across,  down,
                        floats,   finish_floats, look_up,   &LOOPS, md5_blocks, run_scan, unfilter};
const Kernels AVX512_VBMI = {"avx512-vbmi", has_vbmi,    run_lanes,  idct,     to_rgb,
                             make_groups,   across_vbmi, down_vnni,  floats,   finish_floats,
                             look_up_vbmi,  &LOOPS,      md5_blocks, run_scan, unfilter};
#endif
