/* The vector operations that AVX2 and AVX-512 spell alike. OP and WHOLE give an intrinsic the width of Vector. */

INLINE Vector load_vector(const void *from) { return WHOLE(loadu)((const Vector *)from); }
INLINE void store_vector(void *to, Vector v) { WHOLE(storeu)((Vector *)to, v); }
INLINE Vector splat16(int value) { return OP(set1_epi16)((int16_t)value); }
INLINE Vector splat32(int32_t value) { return OP(set1_epi32)(value); }

INLINE Vector both(Vector a, Vector b) { return WHOLE(and)(a, b); }
INLINE Vector either(Vector a, Vector b) { return WHOLE(or)(a, b); }
INLINE Vector add16(Vector a, Vector b) { return OP(add_epi16)(a, b); }
INLINE Vector add32(Vector a, Vector b) { return OP(add_epi32)(a, b); }
INLINE Vector subtract8(Vector a, Vector b) { return OP(sub_epi8)(a, b); }
INLINE Vector subtract16(Vector a, Vector b) { return OP(sub_epi16)(a, b); }
INLINE Vector subtract32(Vector a, Vector b) { return OP(sub_epi32)(a, b); }
INLINE Vector multiply16(Vector a, Vector b) { return OP(mullo_epi16)(a, b); }
INLINE Vector multiply_add16(Vector a, Vector b) { return OP(madd_epi16)(a, b); } /* neighbours' products, in 32 bits */
INLINE Vector scale16(Vector a, Vector b) { return OP(mulhrs_epi16)(a, b); }      /* a * b / 32768, rounded */
INLINE Vector shift_right16(Vector v, int bits) { return OP(srli_epi16)(v, bits); } /* unsigned */
INLINE Vector shift_right32(Vector v, int bits) { return OP(srai_epi32)(v, bits); } /* signed */

/* Of unsigned bytes. The excess of a over b is never negative, and the mean is rounded down. */
INLINE Vector add8(Vector a, Vector b) { return OP(add_epi8)(a, b); }
INLINE Vector least8(Vector a, Vector b) { return OP(min_epu8)(a, b); }
INLINE Vector most8(Vector a, Vector b) { return OP(max_epu8)(a, b); }
INLINE Vector excess8(Vector a, Vector b) { return OP(subs_epu8)(a, b); }
INLINE Vector mean8(Vector a, Vector b) {
    return subtract8(OP(avg_epu8)(a, b), both(WHOLE(xor)(a, b), splat16(0x101)));
}

/* In each part: a's elements and then b's, saturated to half the bits. */
INLINE Vector pack16(Vector a, Vector b) { return OP(packs_epi32)(a, b); }
INLINE Vector pack_bytes(Vector a, Vector b) { return OP(packus_epi16)(a, b); }

/* In each part: the low or high halves of a and b, an element of each in turn. */
INLINE Vector zip_low8(Vector a, Vector b) { return OP(unpacklo_epi8)(a, b); }
INLINE Vector zip_low16(Vector a, Vector b) { return OP(unpacklo_epi16)(a, b); }
INLINE Vector zip_low32(Vector a, Vector b) { return OP(unpacklo_epi32)(a, b); }
INLINE Vector zip_low64(Vector a, Vector b) { return OP(unpacklo_epi64)(a, b); }
INLINE Vector zip_high8(Vector a, Vector b) { return OP(unpackhi_epi8)(a, b); }
INLINE Vector zip_high16(Vector a, Vector b) { return OP(unpackhi_epi16)(a, b); }
INLINE Vector zip_high32(Vector a, Vector b) { return OP(unpackhi_epi32)(a, b); }
INLINE Vector zip_high64(Vector a, Vector b) { return OP(unpackhi_epi64)(a, b); }

/* In each part: the bytes at these places, or zero for -1. */
INLINE Vector shuffle8(Vector v, Vector places) { return OP(shuffle_epi8)(v, places); }
/* The same, with zero for every place from 16 on. */
INLINE Vector shuffle8_below_16(Vector v, Vector places) { return shuffle8(v, OP(adds_epu8)(places, splat16(0x7070))); }

INLINE __m128i load_part(const void *from) { return _mm_loadu_si128((const __m128i *)from); }
INLINE void store_part(void *to, __m128i part) { _mm_storeu_si128((__m128i *)to, part); }

/* Where channel `c` finds byte `i` of 16 interleaved pixels, in a part with the even pixels before the odd ones. */
#define RGB_PLACE(c, i) ((i) % 3 == (c) ? (i) / 6 + (i) / 3 % 2 * 8 : -1)
#define RGB_PLACES_4(c, i) RGB_PLACE(c, i), RGB_PLACE(c, i + 1), RGB_PLACE(c, i + 2), RGB_PLACE(c, i + 3)
#define RGB_PLACES_16(c, i) \
    {RGB_PLACES_4(c, i), RGB_PLACES_4(c, i + 4), RGB_PLACES_4(c, i + 8), RGB_PLACES_4(c, i + 12)}
#define RGB_PLACES(i) {RGB_PLACES_16(0, i), RGB_PLACES_16(1, i), RGB_PLACES_16(2, i)}

INLINE Vector each_part(const void *from);
INLINE void store_parts(uint8_t *const to[PARTS], ptrdiff_t offset, Vector v);

/* Each part of each channel has its eight even pixels, and then its eight odd ones. */
INLINE void store_rgb(uint8_t *rgb, Vector red, Vector green, Vector blue) {
    static const int8_t places[3][3][16] = {RGB_PLACES(0), RGB_PLACES(16), RGB_PLACES(32)};
    uint8_t *to[PARTS];
    UNROLLED for (int part = 0; part < PARTS; part++)
        to[part] = rgb + 48 * part;
    UNROLLED for (int k = 0; k < 3; k++) {
        const Vector two = either(shuffle8(red, each_part(places[k][0])), shuffle8(green, each_part(places[k][1])));
        store_parts(to, 16 * k, either(two, shuffle8(blue, each_part(places[k][2]))));
    }
}

INLINE Vector load_as_words(const uint8_t *from);

static TARGET void floats(const uint8_t *levels, float *out, ptrdiff_t n, const Formula *f) {
    const FloatVector gain_high = OP(set1_ps)(f->gain_high), gain_low = OP(set1_ps)(f->gain_low);
    const int is_aligned = (uintptr_t)out % sizeof(FloatVector) == 0;
    for (ptrdiff_t x = 0, at = 0; x < n; x += 4 * PARTS, at = at + 4 * PARTS < PERIOD ? at + 4 * PARTS : 0) {
        FloatVector v = OP(cvtepi32_ps)(load_as_words(levels + x));
        v = OP(sub_ps)(OP(fmadd_ps)(v, gain_high, OP(mul_ps)(v, gain_low)), OP(loadu_ps)(f->mean + at));
        v = OP(fmadd_ps)(v, OP(loadu_ps)(f->high + at), OP(mul_ps)(v, OP(loadu_ps)(f->low + at)));
        /* A batch is far larger than the cache, so write past the cache, and spare reading each line in first. */
        if (is_aligned)
            OP(stream_ps)(out + x, v);
        else
            OP(storeu_ps)(out + x, v);
    }
}

static void finish_floats(void) { _mm_sfence(); }

static int has_haswell_instructions(void) {
    return __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("fma");
}
