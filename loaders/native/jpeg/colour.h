/* One row of Y, Cb and Cr samples to RGB, with libjpeg's interpolation of chroma and its rounding. */
#pragma once
#include "../codec.h"

/* Where chroma has half the resolution, a pixel takes 3/4 of the nearer sample and 1/4 of the farther, on each axis. */
typedef struct {
    enum { GREY, FULL_CHROMA, HALF_HEIGHT, HALF_WIDTH /* and perhaps half the height too */ } kind;
    const uint8_t *luma;
    const uint8_t *nearer[2], *farther[2]; /* Cb and Cr; the same rows at full height. Samples -1 and n must be set */
    int rounding[2]; /* in sixteenths, for even and odd pixels: libjpeg alternates, so that halves round both ways */
} SampleRows;

/* What Cb and Cr add to luma, in 65536ths. */
#define CR_TO_RED 91881
#define CB_TO_GREEN -22554
#define CR_TO_GREEN -46802
#define CB_TO_BLUE 116130
