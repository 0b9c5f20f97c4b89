/* Decode a JPEG from the top down, one row of pixels at a time, with exactly libjpeg-turbo's bytes.
 *
 *   bits --entropy--> a few MCUs --idct--> a band of samples for each component --colour--> one RGB row
 *
 * Every block's codes are read, so that damage is found wherever it is. The rest is done only for the part asked for.
 */
#pragma once
#include "../codec.h"
#include "header.h"

typedef struct JpegDecoder JpegDecoder;

JpegDecoder *new_jpeg_decoder(void);
void free_jpeg_decoder(JpegDecoder *);

/* The picture at 1/`factor` of its size, rounded up, where `factor` is 1, 2, 4 or 8. It points to the header. */
static inline Source jpeg_source(const Header *h, int factor) {
    const Size reduced = {DIVIDE_UP(h->height, factor), DIVIDE_UP(h->width, factor)};
    return (Source){&JPEG_CODEC,       h, .size = reduced, .whole = {h->height, h->width}, .factor = factor,
                    h->components == 1};
}
