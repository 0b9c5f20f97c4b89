/* Decode a JPEG from the top down, one row of pixels at a time, with exactly libjpeg-turbo's bytes.
 *
 *   bits --entropy--> a few MCUs --idct--> a band of samples for each component --colour--> one RGB row
 *
 * Every block's codes are read, so that damage is found wherever it is. The rest is done only for the part asked for.
 */
#pragma once
#include "entropy.h"

/* It keeps memory from one picture to the next, and serves one thread at a time. */
typedef struct Decoder Decoder;

typedef struct {
    ptrdiff_t top, bottom, left, right;
} Region;

Decoder *new_decoder(void);
void free_decoder(Decoder *);

/* For the picture at 1/`factor` of its size, rounded up, where `factor` is 1, 2, 4 or 8. The region is a part of that,
 * and not empty. The header must outlive `finish_decoding`, which must follow whatever this returns. */
Outcome start_decoding(Decoder *, const Header *, int factor, Region, const Kernels *);

/* Write the region's part of row `y` to its place in `rgb`, a whole row with room for OVERRUN pixels more. Other pixels
 * may be overwritten. Rows come in rising order. Returns 0 if the file is irregular. */
int decode_row(Decoder *, ptrdiff_t y, uint8_t *rgb);

/* Given the outcome so far, read the rest of the file. The rows count only if this returns DONE. */
Outcome finish_decoding(Decoder *, Outcome);

/* All three, for the whole picture as [height, width, 3] bytes. With no `pixels`, each row is decoded and dropped. */
Outcome decode_picture(Decoder *, const Header *, int factor, uint8_t *pixels, const Kernels *);
