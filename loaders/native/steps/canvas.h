/* The picture between two operations, and the functions that change it. Each returns 0 if there is no memory. */
#pragma once
#include "program.h"

typedef struct {
    uint8_t *planes[3]; /* each is height * width bytes, and then a spare one */
    ptrdiff_t height, width;
} Planes;

typedef struct {
    Planes now;
    int side; /* which of the workspace's buffers holds them */
    uint8_t tables[3]
                  [256]; /* operations that map each level to another gather here, and reach the pixels in one pass */
    int has_tables;
    Workspace *workspace;
    const Kernels *kernels;
} Canvas;

/* Give the canvas planes of this size, yet to be filled. Those that it had stay valid until the next call. */
int replace_planes(Canvas *, ptrdiff_t height, ptrdiff_t width);
void apply_tables(Canvas *);

/* The pixel of `size` that shows at `at`, or -1 for the constant. */
ptrdiff_t pixel_at(ptrdiff_t at, ptrdiff_t size, int beyond);

static inline uint8_t to_byte(double value) { return (uint8_t)MAX(0, MIN(value, 255)); }

/* geometry.c */
int crop(Canvas *, const Crop *);
int paint(Canvas *, const Paint *);
int pick(Canvas *, const Pick *);
/* Output (y, x) shows pixel (rows[y], columns[x]), or the colour where either is -1. */
int pick_pixels(Canvas *, const int32_t *rows, const int32_t *columns, Size, Colour);

/* warp.c */
int warp(Canvas *, const Warp *);

typedef int Adjustment(Canvas *, double amount, Arithmetic);
Adjustment brightness, solarize, solarize_add, posterize, invert, contrast, autocontrast, equalize; /* tables.c */
Adjustment greyscale, saturation, hue, rgb_to_hsv_planes, hsv_to_rgb_planes;                        /* colour.c */
Adjustment sharpness, box_blur;                                                                     /* filters.c */

/* convolve.c */
int convolve(Canvas *, const Convolve *);

/* tables.c */
int map_levels(Canvas *, const LookUp *);
