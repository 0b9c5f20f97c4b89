/* The picture that a program starts from, and the one way in which a file of any format gives its rows. */
#pragma once
#include "common.h"

#define OVERRUN 64 /* pixels that may be read and written past the end of a row */

typedef struct {
    int32_t height, width;
} Size;

typedef struct {
    ptrdiff_t top, bottom, left, right;
} Region;

/* Each keeps memory from one picture to the next, and serves one thread at a time. */
typedef struct {
    struct JpegDecoder *jpeg;
    struct PngDecoder *png;
} Decoders;

typedef struct {
    const struct Codec *codec; /* with a file; or else */
    const void *file;          /* a JPEG's Header, or a Png */
    const uint8_t *pixels;     /* [height, width, 3] bytes; or else */
    const uint8_t *planes[3];  /* each of height * width bytes */
    Size size;                 /* of those, or of what the file decodes to */
    Size whole;                /* of the picture that they stand for, in whose pixels the operations count */
    int factor;                /* above 1, each pixel is the mean of a block with sides of this length */
    int is_grey;               /* its three channels are known to be equal */
} Source;

typedef struct Codec {
    /* The region is a part of the source's size, and not empty. `finish` must follow whatever this returns. */
    Outcome (*start)(Decoders *, const Source *, Region, const Kernels *);
    /* Write the region's part of row `y` to its place in `rgb`, a whole row with room for OVERRUN pixels more. Other
     * pixels may be overwritten. Rows come in rising order. Returns 0 if the file is irregular. */
    int (*row)(Decoders *, ptrdiff_t y, uint8_t *rgb);
    /* Given the outcome so far, check the rest of the file. The rows count only if this returns DONE. */
    Outcome (*finish)(Decoders *, Outcome);
} Codec;

extern const Codec JPEG_CODEC, PNG_CODEC;

/* Returns 0 if there is no memory. `free_decoders` must follow either way. */
int make_decoders(Decoders *);
void free_decoders(Decoders *);

/* The whole picture as [height, width, 3] bytes. With no `pixels`, each row is decoded and dropped. */
Outcome decode_picture(Decoders *, const Source *, uint8_t *pixels, const Kernels *);
