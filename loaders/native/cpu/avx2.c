/* For Haswell, Zen and later. x86.h says what each operation does. */
#include "../kernels.h"
#ifdef HAS_X86_KERNELS
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,bmi,bmi2,fma,movbe")))
#define INLINE ALWAYS_INLINE TARGET
#define OP(name) _mm256_##name
#define WHOLE(name) _mm256_##name##_si256
#define PARTS 2
typedef __m256i Vector;
typedef __m256 FloatVector;

#include "x86.h"

static int runs_here(void) { return __builtin_cpu_supports("avx2") && has_haswell_instructions(); }

INLINE int is_zero(Vector v) { return _mm256_testz_si256(v, v); }
INLINE Vector each_part(const void *from) { return _mm256_broadcastsi128_si256(load_part(from)); }
INLINE Vector load_as_words(const uint8_t *from) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
}
INLINE Vector load_widened(const uint8_t *from) { return _mm256_cvtepu8_epi16(load_part(from)); }

/* For each byte: a <= b ? yes : no. */
INLINE Vector choose8(Vector a, Vector b, Vector yes, Vector no) {
    return _mm256_blendv_epi8(no, yes, _mm256_cmpeq_epi8(least8(a, b), a));
}

/* Each element moves up by one, across the parts too. The first comes from `first`, all of whose are equal. */
INLINE Vector shift_in32(Vector v, Vector first) {
    return _mm256_blend_epi32(_mm256_permutevar8x32_epi32(v, _mm256_setr_epi32(0, 0, 1, 2, 3, 4, 5, 6)), first, 1);
}

INLINE Vector load_parts(const uint8_t *const from[PARTS], ptrdiff_t offset) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(load_part(from[0] + offset)), load_part(from[1] + offset), 1);
}

INLINE void store_parts(uint8_t *const to[PARTS], ptrdiff_t offset, Vector v) {
    store_part(to[0] + offset, _mm256_castsi256_si128(v)), store_part(to[1] + offset, _mm256_extracti128_si256(v, 1));
}

/* The low 64 bits of every part go to `low`, and the others to `high`. */
INLINE void store_halves(uint8_t *low, uint8_t *high, Vector v) {
    store_parts((uint8_t *const[]){low, high}, 0, _mm256_permute4x64_epi64(v, _MM_SHUFFLE(3, 1, 2, 0)));
}

/* For shuffle8: the two bytes of entry `k` of ZIGZAG_INDEX, if it is among the block's eight from 8 * `eighth` on. */
INLINE int16_t place_in(int eighth, int k) {
    return ZIGZAG_INDEX[k] / 8 == eighth ? (int16_t)(ZIGZAG_INDEX[k] % 8 * 0x202 + 0x100) : -1;
}

/* A block in each part, in the order of ZIGZAG_INDEX. Once unrolled, the places and the skipped shuffles are constants.
 */
INLINE void load_blocks(const int16_t *const blocks[PARTS], Vector out[8]) {
    const uint8_t *const from[PARTS] = {(const uint8_t *)blocks[0], (const uint8_t *)blocks[1]};
    UNROLLED for (int k = 0; k < 8; k++)
        out[k] = splat16(0);
    UNROLLED for (int eighth = 0; eighth < 8; eighth++) {
        const Vector eight = load_parts(from, 16 * eighth);
        UNROLLED for (int k = 0; k < 8; k++) {
            int16_t p[8], all = -1;
            UNROLLED for (int i = 0; i < 8; i++)
                all &= p[i] = place_in(eighth, 8 * k + i);
            const Vector places = _mm256_setr_epi16(p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[0], p[1], p[2],
                                                    p[3], p[4], p[5], p[6], p[7]);
            if (all != -1) out[k] = either(out[k], shuffle8(eight, places));
        }
    }
}

#include "../vector/all.h"

const Kernels AVX2 = {"avx2", runs_here,     run_lanes, idct,   to_rgb,     NULL,     across,  down,
                      floats, finish_floats, look_up,   &LOOPS, md5_blocks, run_scan, unfilter};
#endif
