/* What a JPEG's markers say, up to the start of its scan (ITU-T T.81, annex B). */
#pragma once
#include "../common.h"

#define MAX_BLOCKS 10 /* in one MCU, the group of blocks that covers the same pixels in every component */

typedef struct {
    int across, down;       /* its blocks in an MCU */
    uint16_t steps[64];     /* of quantisation, in zigzag order */
    const uint8_t *dc, *ac; /* Huffman tables as the file has them: 16 counts, and then the symbols */
} Component;

typedef struct {
    int height, width, components;
    Component component[3];
    int blocks; /* in an MCU */
    size_t mcu_rows, mcu_columns;
    size_t interval;           /* MCUs between restart markers; all of them if there are none */
    int has_metadata;          /* EXIF or XMP, which may say that the picture is turned */
    const uint8_t *scan, *end; /* the coded data, and the end of the file */
} Header;

/* Returns 0 for all that we do not decode, and for all that libjpeg-turbo would warn of. It points into `file`. */
int read_header(Header *, const uint8_t *file, size_t size);
