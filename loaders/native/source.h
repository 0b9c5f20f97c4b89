/* The picture that a program starts from. */
#pragma once
#include "jpeg/decoder.h"

typedef struct {
    int32_t height, width;
} Size;

typedef struct {
    const Header *header;     /* a JPEG's; or else */
    const uint8_t *pixels;    /* [height, width, 3] bytes; or else */
    const uint8_t *planes[3]; /* each of height * width bytes */
    Size size;                /* of those, or of what the JPEG decodes to */
    Size whole;               /* of the picture that they stand for, in whose pixels the operations count */
    int factor;               /* above 1, each pixel is the mean of a block with sides of this length */
} Source;
