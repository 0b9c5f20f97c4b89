/* From a PNG's inflated data to rows, with Pillow's bytes. Nothing below or to the right of a region is unfiltered. */
#pragma once
#include "../codec.h"

typedef struct {
    const uint8_t *scanlines; /* each is a filter's number, and then its bytes */
    Size size;
    int bits, channels;     /* a last channel of 2 or 4 is alpha, which RGB rows leave out */
    const uint8_t *palette; /* RGB, for one channel */
    ptrdiff_t colours;      /* in the palette, or 0 */
} Png;

typedef struct PngDecoder PngDecoder;

PngDecoder *new_png_decoder(void);
void free_png_decoder(PngDecoder *);

static inline ptrdiff_t png_row_bytes(const Png *png, ptrdiff_t width) {
    return DIVIDE_UP(width * png->bits * png->channels, 8);
}

/* Whether it is of a kind that we take, with so many bytes of scanlines. All else here needs that. */
int png_fits(const Png *, size_t bytes, int as_rgb);

static inline Source png_source(const Png *png) {
    return (Source){&PNG_CODEC,         png,         .size = png->size,
                    .whole = png->size, .factor = 1, png->channels < 3 && !png->colours};
}

/* The rows as the file holds them, one after another. `rows` may be the scanlines themselves. */
Outcome unfilter_png(PngDecoder *, const Png *, uint8_t *rows, const Kernels *);
