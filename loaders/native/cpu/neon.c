/* For 64-bit Arm. x86.h and avx2.c say what each operation does. */
#include "../kernels.h"
#ifdef HAS_NEON_KERNELS
#include <arm_neon.h>

#define TARGET
#define INLINE ALWAYS_INLINE
#define PARTS 1
typedef int16x8_t Vector;

static int runs_here(void) { return 1; }

INLINE uint8x16_t as8(Vector v) { return vreinterpretq_u8_s16(v); }
INLINE int32x4_t as32(Vector v) { return vreinterpretq_s32_s16(v); }
INLINE int64x2_t as64(Vector v) { return vreinterpretq_s64_s16(v); }
INLINE Vector from8(uint8x16_t v) { return vreinterpretq_s16_u8(v); }
INLINE Vector from32(int32x4_t v) { return vreinterpretq_s16_s32(v); }
INLINE Vector from64(int64x2_t v) { return vreinterpretq_s16_s64(v); }

INLINE Vector load_vector(const void *from) { return from8(vld1q_u8(from)); }
INLINE Vector each_part(const void *from) { return load_vector(from); }
INLINE Vector load_parts(const uint8_t *const from[PARTS], ptrdiff_t offset) { return load_vector(from[0] + offset); }
INLINE Vector load_widened(const uint8_t *from) { return vreinterpretq_s16_u16(vmovl_u8(vld1_u8(from))); }
INLINE void store_vector(void *to, Vector v) { vst1q_u8(to, as8(v)); }
INLINE void store_parts(uint8_t *const to[PARTS], ptrdiff_t offset, Vector v) { store_vector(to[0] + offset, v); }
INLINE void store_halves(uint8_t *low, uint8_t *high, Vector v) {
    vst1_u8(low, vget_low_u8(as8(v))), vst1_u8(high, vget_high_u8(as8(v)));
}
INLINE Vector splat16(int value) { return vdupq_n_s16((int16_t)value); }
INLINE Vector splat32(int32_t value) { return from32(vdupq_n_s32(value)); }
INLINE int is_zero(Vector v) { return !vmaxvq_u8(as8(v)); }

INLINE Vector both(Vector a, Vector b) { return vandq_s16(a, b); }
INLINE Vector either(Vector a, Vector b) { return vorrq_s16(a, b); }
INLINE Vector add16(Vector a, Vector b) { return vaddq_s16(a, b); }
INLINE Vector add32(Vector a, Vector b) { return from32(vaddq_s32(as32(a), as32(b))); }
INLINE Vector subtract8(Vector a, Vector b) { return from8(vsubq_u8(as8(a), as8(b))); }
INLINE Vector subtract16(Vector a, Vector b) { return vsubq_s16(a, b); }
INLINE Vector subtract32(Vector a, Vector b) { return from32(vsubq_s32(as32(a), as32(b))); }
INLINE Vector multiply16(Vector a, Vector b) { return vmulq_s16(a, b); }
INLINE Vector scale16(Vector a, Vector b) { return vqrdmulhq_s16(a, b); }
INLINE Vector shift_right16(Vector v, int bits) {
    return vreinterpretq_s16_u16(vshlq_u16(vreinterpretq_u16_s16(v), splat16(-bits)));
}
INLINE Vector shift_right32(Vector v, int bits) { return from32(vshlq_s32(as32(v), vdupq_n_s32(-bits))); }

INLINE Vector add8(Vector a, Vector b) { return from8(vaddq_u8(as8(a), as8(b))); }
INLINE Vector least8(Vector a, Vector b) { return from8(vminq_u8(as8(a), as8(b))); }
INLINE Vector most8(Vector a, Vector b) { return from8(vmaxq_u8(as8(a), as8(b))); }
INLINE Vector excess8(Vector a, Vector b) { return from8(vqsubq_u8(as8(a), as8(b))); }
INLINE Vector mean8(Vector a, Vector b) { return from8(vhaddq_u8(as8(a), as8(b))); }
INLINE Vector choose8(Vector a, Vector b, Vector yes, Vector no) {
    return from8(vbslq_u8(vcleq_u8(as8(a), as8(b)), as8(yes), as8(no)));
}
INLINE Vector shift_in32(Vector v, Vector first) { return from32(vextq_s32(as32(first), as32(v), 3)); }

INLINE Vector multiply_add16(Vector a, Vector b) {
    return from32(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)));
}

INLINE Vector pack16(Vector a, Vector b) { return vqmovn_high_s32(vqmovn_s32(as32(a)), as32(b)); }
INLINE Vector pack_bytes(Vector a, Vector b) { return from8(vqmovun_high_s16(vqmovun_s16(a), b)); }
INLINE Vector zip_low8(Vector a, Vector b) { return from8(vzip1q_u8(as8(a), as8(b))); }
INLINE Vector zip_low16(Vector a, Vector b) { return vzip1q_s16(a, b); }
INLINE Vector zip_low32(Vector a, Vector b) { return from32(vzip1q_s32(as32(a), as32(b))); }
INLINE Vector zip_low64(Vector a, Vector b) { return from64(vzip1q_s64(as64(a), as64(b))); }
INLINE Vector zip_high8(Vector a, Vector b) { return from8(vzip2q_u8(as8(a), as8(b))); }
INLINE Vector zip_high16(Vector a, Vector b) { return vzip2q_s16(a, b); }
INLINE Vector zip_high32(Vector a, Vector b) { return from32(vzip2q_s32(as32(a), as32(b))); }
INLINE Vector zip_high64(Vector a, Vector b) { return from64(vzip2q_s64(as64(a), as64(b))); }
INLINE Vector shuffle8(Vector v, Vector places) { return from8(vqtbl1q_u8(as8(v), as8(places))); }
INLINE Vector shuffle8_below_16(Vector v, Vector places) { return shuffle8(v, places); }

INLINE void store_rgb(uint8_t *rgb, Vector red, Vector green, Vector blue) {
    static const uint8_t in_order[16] = {0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15};
    const Vector places = each_part(in_order);
    const uint8x16x3_t channels = {
        {as8(shuffle8(red, places)), as8(shuffle8(green, places)), as8(shuffle8(blue, places))}};
    vst3q_u8(rgb, channels);
}

/* A table look-up spans 64 bytes, and leaves alone the places that are past them. */
INLINE void load_blocks(const int16_t *const blocks[PARTS], Vector out[8]) {
    uint8x16x4_t first, second;
    UNROLLED for (int k = 0; k < 4; k++)
        first.val[k] = as8(load_vector(blocks[0] + 8 * k)), second.val[k] = as8(load_vector(blocks[0] + 32 + 8 * k));
    UNROLLED for (int k = 0; k < 8; k++) {
        const uint8x16_t places =
            as8(add16(multiply16(load_vector(ZIGZAG_INDEX + 8 * k), splat16(0x202)), splat16(0x100)));
        out[k] = from8(vqtbx4q_u8(vqtbl4q_u8(first, places), second, vsubq_u8(places, vdupq_n_u8(64))));
    }
}

static void floats(const uint8_t *levels, float *out, ptrdiff_t n, const Formula *f) {
    for (ptrdiff_t x = 0, at = 0; x < n; x += 8, at = at + 8 < PERIOD ? at + 8 : 0) {
        const uint16x8_t eight = vmovl_u8(vld1_u8(levels + x));
        UNROLLED for (int k = 0; k < 8; k += 4) {
            float32x4_t v = vcvtq_f32_u32(k ? vmovl_high_u16(eight) : vmovl_u16(vget_low_u16(eight)));
            v = vsubq_f32(vfmaq_n_f32(vmulq_n_f32(v, f->gain_low), v, f->gain_high), vld1q_f32(f->mean + at + k));
            vst1q_f32(out + x + k, vfmaq_f32(vmulq_f32(v, vld1q_f32(f->low + at + k)), v, vld1q_f32(f->high + at + k)));
        }
    }
}

#include "../vector/all.h"

const Kernels NEON = {"neon", runs_here, run_lanes, idct,   to_rgb,     NULL,     across,  down,
                      floats, NULL,      look_up,   &LOOPS, md5_blocks, run_scan, unfilter};
#endif
