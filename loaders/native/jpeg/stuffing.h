/* Within a scan, a zero follows each 0xFF that is data. Any other byte after 0xFF makes a marker. */
#pragma once
#include "../common.h"

#define FIRST_RESTART 0xD0 /* of eight markers, which come in turn */
#define END_OF_IMAGE 0xD9

/* The next marker, both of whose bytes lie before `end`, or else NULL. With `to`, it appends the data before that. */
ALWAYS_INLINE const uint8_t *next_marker(const uint8_t *from, const uint8_t *end, uint8_t **to) {
    for (;;) {
        const uint8_t *found = memchr(from, 0xFF, end - from);
        if (!found || found + 1 == end) return NULL;
        if (to) memcpy(*to, from, found + 1 - from), *to += found - from + !found[1];
        if (found[1]) return found;
        from = found + 2;
    }
}
