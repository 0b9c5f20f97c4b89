/* The inner loops, as one table of functions for each instruction set. All sets give exactly the same bytes.
 *
 * cpu/portable.c is the plain statement of each loop. The other files in cpu/ define a few vector operations, and
 * include the loops in vector/, which are written once in terms of those.
 */
#pragma once
#include "jpeg/colour.h"
#include "jpeg/entropy.h"
#include "jpeg/idct.h"
#include "jpeg/progressive.h"
#include "md5/files.h"
#include "png/filters.h"
#include "resize.h"
#include "steps/loops.h"

#ifdef WITHOUT_VECTOR_CODE /* to try what other compilers build */
#elif defined(__x86_64__) && !defined(_MSC_VER) && (__GNUC__ >= 9 || __clang_major__ >= 9)
#define HAS_X86_KERNELS
#elif defined(__aarch64__) && defined(__GNUC__) && !defined(__AARCH64EB__)
#define HAS_NEON_KERNELS
#endif

struct Kernels {
    const char *name;
    int (*runs_here)(void);

    /* Advance the first `count` lanes until one reaches its stop, for at most `rounds` rounds of STEPS steps. */
    void (*run_lanes)(Entropy *, int count, size_t rounds);
    /* To `size` x `size` samples, where `size` is 8, 4 or 2. Returns 0 if a value is out of the safe range. */
    int (*idct)(const Blocks *, int size);
    /* `n` pixels to RGB. It may read and write up to OVERRUN pixels more. */
    void (*to_rgb)(const SampleRows *, uint8_t *rgb, ptrdiff_t n);

    void (*prepare)(Filter *); /* for `across`; may be NULL */
    void (*across)(const Filter *, const uint8_t *source[ROWS], uint8_t *planes[ROWS], ptrdiff_t pitch);
    void (*down)(const Filter *, ptrdiff_t y, const uint8_t **rows, uint8_t *line, ptrdiff_t n);
    /* `n` is a multiple of 16. NULL without a fused multiply-add, which leaves the table. */
    void (*floats)(const uint8_t *levels, float *out, ptrdiff_t n, const Formula *);
    void (*finish_floats)(void); /* makes them visible to other threads; may be NULL */

    void (*look_up)(uint8_t *levels, const uint8_t table[256], ptrdiff_t n); /* in place */
    const Loops *loops;

    Md5Blocks *md5_blocks;
    /* One scan's part of a progressive JPEG's next row. Returns 0 if it is irregular. */
    int (*run_scan)(const Progressive *, Scan *);
    void (*unfilter)(const Scanlines *);
};

extern const Kernels PORTABLE, AVX2, AVX512, AVX512_VBMI, NEON;

/* Those that were compiled, the fastest first. */
static const Kernels *const ALL_KERNELS[] = {
#ifdef HAS_X86_KERNELS
    &AVX512_VBMI, &AVX512, &AVX2,
#endif
#ifdef HAS_NEON_KERNELS
    &NEON,
#endif
    &PORTABLE,    NULL,
};
