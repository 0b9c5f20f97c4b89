/* Crop, resize with antialiasing, pad and normalise one image in a single pass.
 *
 *   RGB rows --across--> a ring of planar rows, in L1 --down--> one line --store--> the batch
 *
 * The filters, the rounding between the passes and their usual order are Pillow's. The weights have fewer bits, so
 * that they fit 16-bit lanes; that moves a rare pixel by one level. The output may have any strides, which is how
 * callers flip it, rotate it or make it channels-last.
 */
#pragma once
#include "jpeg/decoder.h"

#define ROWS 4           /* that `across` takes at once */
#define GROUP 16         /* `across` may compute outputs up to a multiple of this */
#define WINDOW_BYTES 128 /* the most that a pass loads at once */

/* BLOCKS is bilinear for a reduced decode, whose pixels are each the mean of a block. It gives a block the triangle's
 * area over it, and narrows the triangle by the blur that the blocks add. */
enum { BILINEAR, BICUBIC, BLOCKS };

/* Source pixels start..stop become `resized` pixels, the first of which lands at `offset` in the output. */
typedef struct { double start, stop; ptrdiff_t resized, offset; } Span;

/* Going down first rounds differently, and Pillow does so for some shapes. Such a layout must cover the whole output. */
typedef struct { Span rows, columns; int kind, padding, down_first; } Layout;

typedef struct {
    char *values;
    ptrdiff_t height, width, strides[3]; /* of the channels, rows and columns, in bytes */
    int value_bytes;
    const uint16_t *table; /* for 2-byte types, the bits of each channel's 256 values */
    float scale[3], shift[3];
} Output;

/* Turn the output's rows (axis 1) or columns (axis 2) around. */
static inline void mirror(Output *out, int axis) {
    out->values += ((axis == 1 ? out->height : out->width) - 1) * out->strides[axis];
    out->strides[axis] = -out->strides[axis];
}

/* `n` levels of channel `c` to their values, from (y, x) on. Call the kernels' `finish_floats` after the last row. */
void store_row(const Kernels *, const Output *, int c, ptrdiff_t y, ptrdiff_t x, const uint8_t *line, ptrdiff_t n);

typedef struct {
    ptrdiff_t begin, count; /* the outputs that show the picture; the others are padding */
    ptrdiff_t taps;         /* weights for each output: even, and filled up with zeros */
    ptrdiff_t *first;       /* the source pixel that each output's first weight applies to */
    ptrdiff_t end;          /* no source pixel from here on has any weight */
    int16_t *weights;
    int bits;               /* an output's weights add up to 1 << bits */
    struct Group *groups;   /* the same weights as AVX-512 with VBMI takes them, or NULL */
} Filter;

/* Whether the layout lies within a picture of this size, and reaches into the output. The functions below need that. */
int layout_fits(const Layout *, ptrdiff_t height, ptrdiff_t width, const Output *);

/* From [height, width, 3] bytes. */
Outcome resize_pixels(const uint8_t *pixels, ptrdiff_t height, ptrdiff_t width, const Layout *, const Output *, const Kernels *);

/* From a JPEG at 1/`factor` of its size. Unless this returns DONE, the output may be partly written. */
Outcome resize_jpeg(Decoder *, const Header *, int factor, const Layout *, const Output *, const Kernels *);

/* From [3, height, width] bytes of the output's size. */
void normalise_planes(const uint8_t *planes, const Output *, const Kernels *);
