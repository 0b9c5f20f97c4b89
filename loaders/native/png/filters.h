/* Undo the filters of a PNG's rows (ISO/IEC 15948, section 9). Each byte is coded as its difference from a prediction,
 * which is made from the same byte of the pixels to the left, above, and above to the left. */
#pragma once
#include "../common.h"

#define PNG_ROWS 16   /* that are unfiltered together */
#define PNG_BEFORE 64 /* bytes before each row. Those before a filtered one are zeros */
#define PNG_AFTER 128 /* bytes that may be read and written after it */

enum { UNFILTERED, FROM_LEFT, FROM_ABOVE, FROM_MEAN, PAETH };

typedef struct {
    const uint8_t *filtered;
    uint8_t *rows; /* the row before these is the one above them */
    ptrdiff_t pitch, bytes;
    int pixel_bytes; /* from 1 to 4 */
    uint8_t filters[PNG_ROWS];
} Scanlines;

ALWAYS_INLINE int paeth(int left, int above, int corner) {
    const int from_left = abs(above - corner), from_above = abs(left - corner),
              from_corner = abs(left + above - 2 * corner);
    return from_left <= MIN(from_above, from_corner) ? left : from_above <= from_corner ? above : corner;
}

ALWAYS_INLINE void unfilter_plainly(const Scanlines *s) {
    const ptrdiff_t n = s->bytes, step = s->pixel_bytes;
    for (int y = 0; y < PNG_ROWS; y++) {
        const uint8_t *restrict from = s->filtered + y * s->pitch, *restrict above = s->rows + (y - 1) * s->pitch;
        uint8_t *restrict to = s->rows + y * s->pitch;
        const int filter = s->filters[y];
        if (filter == UNFILTERED)
            memcpy(to, from, n);
        else if (filter == FROM_ABOVE)
            for (ptrdiff_t x = 0; x < n; x++) to[x] = (uint8_t)(from[x] + above[x]);
        else
            for (ptrdiff_t x = 0; x < n; x++) {
                const int left = x < step ? 0 : to[x - step], corner = x < step ? 0 : above[x - step];
                to[x] = (uint8_t)(from[x] + (filter == FROM_LEFT   ? left
                                             : filter == FROM_MEAN ? (left + above[x]) >> 1
                                                                   : paeth(left, above[x], corner)));
            }
    }
}
