/* What a JPEG's markers say, outside its scans (ITU-T T.81, annex B). */
#pragma once
#include "../common.h"

#define MAX_BLOCKS 10 /* in one MCU, the group of blocks that covers the same pixels in every component */

/* What the segments so far have defined. Each pointer is to bytes whose length has been checked. */
typedef struct {
    const uint8_t *frame, *quantisation[4], *huffman[2][4];
    size_t interval;
    int is_progressive, jfif, adobe, adobe_transform, has_metadata;
    int profile_parts, profile_parts_seen;
    size_t profile_bytes;
} Definitions;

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
    size_t interval;  /* MCUs between restart markers; all of them if there are none */
    int has_metadata; /* EXIF or XMP, which may say that the picture is turned */
    int is_progressive;
    const uint8_t *scan, *end; /* the coded data, or a progressive file's first scan marker; and the end of the file */
    Definitions definitions;
} Header;

typedef struct {
    int components, component[3];
    const uint8_t *tables[3]; /* of each component; NULL where the file has not defined it */
    int first, last;          /* coefficient, in zigzag order */
    int high, low;            /* the lowest bit of them that earlier scans gave, or 0; and that this one gives */
    size_t interval;          /* or 0 */
    const uint8_t *data;
} ScanHeader;

/* Returns 0 for all that we do not decode, and for all that libjpeg-turbo would warn of. It points into `file`. */
int read_header(Header *, const uint8_t *file, size_t size);
/* The segments from the marker at `at` up to the next scan's data. They add to the definitions. */
int read_progressive_scan(ScanHeader *, const Header *, Definitions *, const uint8_t *at);
