/* The picture between two steps, and the steps. Each takes the arguments that are listed beside it, and returns 0 if there
 * is no memory. A step that changes the size takes the new height and width first. */
#pragma once
#include "program.h"

typedef struct {
    uint8_t *planes[3]; /* each is height * width bytes, and then a spare one */
    ptrdiff_t height, width;
} Planes;

typedef struct {
    Planes now;
    int side;               /* which of the workspace's buffers holds them */
    uint8_t tables[3][256]; /* steps that map each level to another gather here, and reach the pixels in one pass */
    int has_tables;
    Workspace *workspace;
    const Kernels *kernels;
} Canvas;

/* Give the canvas planes of this size, yet to be filled. Those that it had stay valid until the next call. */
int replace_planes(Canvas *, ptrdiff_t height, ptrdiff_t width);
void apply_tables(Canvas *);

enum { CONSTANT, EDGE, REFLECT, SYMMETRIC };      /* what lies beyond the picture, as NumPy's pad names it */
enum { NEAREST = -1 };                            /* beside BILINEAR and BICUBIC */

/* The pixel of `size` that shows at `at`, or -1 for the constant. */
ptrdiff_t pixel_at(ptrdiff_t at, ptrdiff_t size, int beyond);

static inline uint8_t to_byte(double value) { return (uint8_t)MAX(0, MIN(value, 255)); }

/* The part of a rectangle, given as top, left, height and width, that lies within a picture. */
static inline Region within(const double *a, ptrdiff_t height, ptrdiff_t width) {
    const ptrdiff_t top = (ptrdiff_t)MAX(0, MIN(a[0], height)), left = (ptrdiff_t)MAX(0, MIN(a[1], width));
    return (Region){top, (ptrdiff_t)MAX(top, MIN(a[0] + a[2], height)), left, (ptrdiff_t)MAX(left, MIN(a[1] + a[3], width))};
}

typedef int Step(Canvas *, const double *arguments);

/* geometry.c */
Step crop;            /* height, width, top, left, what lies beyond, red, green, blue. Reaching past an edge pads */
Step flip_columns, flip_rows;
Step paint;           /* top, left, height, width, red, green, blue */
Step pick;            /* height, width, offset: torch's nearest resize, with 0.5 for "nearest-exact" and else 0 */
/* Output (y, x) shows pixel (rows[y], columns[x]), or the colour where either is -1. */
int pick_pixels(Canvas *, const int32_t *rows, const int32_t *columns, ptrdiff_t height, ptrdiff_t width, const double *colour);

/* warp.c */
Step warp_as_pillow;  /* height, width, filter, the six numbers of the inverse matrix, red, green, blue */
Step warp_as_tensor;  /* the same, but the matrix counts from the centre; then whether edges blend with the colour, and
                       * whether torch fuses the multiplications and additions of a matrix product */

/* tables.c */
Step brightness;      /* factor */
Step contrast;        /* factor, arithmetic */
Step solarize;        /* threshold, arithmetic */
Step solarize_add;    /* what is added to levels below 128 */
Step posterize;       /* bits */
Step autocontrast;    /* arithmetic */
Step invert, equalize;

/* colour.c */
Step greyscale;       /* arithmetic */
Step saturation;      /* factor, arithmetic */
Step hue;             /* turns, arithmetic */

/* filters.c */
Step sharpness;       /* factor, arithmetic */
Step gaussian_blur;   /* sigma, the radius down, the radius across: torchvision's */
Step box_blur;        /* sigma: Pillow's GaussianBlur, which is three box blurs on each axis */

/* erase.c: top, left, height, width, seed, three means, three deviations. For an output of floats. */
void erase(const Output *, const double *arguments, const Kernels *);
