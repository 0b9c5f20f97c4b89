/* The inner loops of the pixel steps. They are plain C, in plain_loops.h, which each instruction set compiles for
 * itself. */
#pragma once
#include "../filter.h"

#define MAX_RADIUS 255 /* of a blur */
#define BLUR_BLOCK 64  /* pixels that it computes at once */
#define BORDER 2       /* pixels around a plane that is warped */
#define MAX_WARPED 256 /* pixels in one call of `warp` */

/* Where a row of outputs lies along one axis of the source. */
typedef struct {
    double step, from_row, shift;
} Course;

/* Summed in Pillow's order, which decides a position that is right on an edge. */
ALWAYS_INLINE double position(Course course, int32_t output) {
    return course.step * (output + 0.5) + course.from_row + course.shift;
}

/* Part of one row of an affine warp, from output `first` on. */
typedef struct {
    const uint8_t *planes[3]; /* each at its top left pixel, with the edges repeated for BORDER pixels */
    int32_t pitch, first;
    Course x, y;
    int columns, rows; /* the taps on each axis: 4 for bicubic, 2 for bilinear, or 1 where every position is whole */
} WarpedRow;

#define MAX_DOUBTFUL 8 /* sums that are independent keep the CPU busy */

/* Pixels of a blur that must be added up in the original's order. */
typedef struct {
    const float *down, *across;
    ptrdiff_t rows, columns, pitch;
    int count;
    const uint8_t *corners[MAX_DOUBTFUL]; /* the top left tap of each */
    uint8_t *outputs[MAX_DOUBTFUL];
} Doubtful;

typedef struct {
    void (*split)(const uint8_t *rgb, uint8_t *red, uint8_t *green, uint8_t *blue, ptrdiff_t n);
    void (*join)(const uint8_t *red, const uint8_t *green, const uint8_t *blue, uint8_t *rgb, ptrdiff_t n);
    void (*drop_alpha)(const uint8_t *pixels, int channels /* 2 or 4 */, uint8_t *rgb, ptrdiff_t n);
    void (*split_floats)(const float *rgb, float *red, float *green, float *blue, ptrdiff_t n);
    void (*reverse)(const uint8_t *from, uint8_t *to, ptrdiff_t n);
    void (*warp)(const WarpedRow *, uint8_t *const out[3], int n);

    void (*extremes)(const uint8_t *levels, ptrdiff_t n, int *least, int *most);
    uint64_t (*grey)(uint8_t *const planes[3], uint8_t *grey, ptrdiff_t n, Arithmetic); /* returns the sum */
    void (*blend)(uint8_t *levels, const uint8_t *base, ptrdiff_t n, double factor,
                  Arithmetic);                                                            /* factor 0 gives `base` */
    void (*blend_back)(uint8_t *levels, const uint8_t *base, ptrdiff_t n, double factor); /* as a tensor is sharpened */
    void (*to_hsv)(uint8_t *const planes[3], ptrdiff_t n, int32_t steps);                 /* which it adds to the hue */
    void (*from_hsv)(uint8_t *const planes[3], ptrdiff_t n);
    void (*turn_hue)(uint8_t *const planes[3], ptrdiff_t n, float turns); /* as on a tensor */
    /* Value i takes element i % PERIOD. `to` may be `from`. */
    void (*standardise)(const float *from, float *to, ptrdiff_t n, const float *means, const float *deviations);

    /* Pillow's SMOOTH filter. It reads one pixel before each row and one after it. */
    void (*smooth)(const uint8_t *row, ptrdiff_t pitch, uint8_t *out, ptrdiff_t n);
    void (*to_floats)(const uint8_t *levels, float *out, ptrdiff_t n);
    /* `taps` and `weights` point at the centre, and are read `radius` to each side. `n` is a multiple of BLUR_BLOCK. */
    void (*blur)(const float *const *taps, const float *weights, int radius, float *out, ptrdiff_t n);
    /* A doubt is 1 for a sum within `margin` of halfway between two levels. */
    void (*round_sums)(const float *sums, float margin, uint8_t *out, uint8_t *doubts, ptrdiff_t n);
    void (*blur_in_order)(const Doubtful *);
    /* The first and the last of the `count` taps weigh `outer`, and the others `inner`, out of 1 << 24. */
    void (*box)(const uint8_t *const *taps, int count, uint32_t inner, uint32_t outer, uint32_t *sums, uint8_t *out,
                ptrdiff_t n);
} Loops;
