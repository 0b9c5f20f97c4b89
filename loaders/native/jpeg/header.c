#include "header.h"

#define MAX_FILE_BYTES (1 << 28) /* so that a position in bits fits 32 bits */
#define MAX_SIDE 65500           /* libjpeg-turbo's */

enum {
    SOF0 = 0xC0,
    SOF1 = 0xC1,
    DHT = 0xC4,
    SOS = 0xDA,
    DQT = 0xDB,
    DRI = 0xDD,
    APP0 = 0xE0,
    APP1 = 0xE1,
    APP2 = 0xE2,
    APP14 = 0xEE,
    APP15 = 0xEF,
    COM = 0xFE,
};

/* What the segments so far have defined. Each pointer is to bytes whose length has been checked. */
typedef struct {
    const uint8_t *frame, *quantisation[4], *huffman[2][4];
    size_t interval;
    int jfif, adobe, adobe_transform, has_metadata;
    int profile_parts, profile_parts_seen;
    size_t profile_bytes;
} Definitions;

static int two_bytes(const uint8_t *at) { return at[0] << 8 | at[1]; }

static int define_quantisation(Definitions *d, const uint8_t *at, size_t left) {
    for (size_t size; left; at += size, left -= size) {
        size = at[0] & 0x10 ? 129 : 65;
        if (at[0] & ~0x13 || size > left) return 0;
        d->quantisation[at[0] & 3] = at;
    }
    return 1;
}

static int define_huffman(Definitions *d, const uint8_t *at, size_t left) {
    for (size_t size; left; at += size, left -= size) {
        if (left < 17 || at[0] & ~0x13) return 0;
        size = 17;
        for (int length = 1; length <= 16; length++) size += at[length];
        if (size > 17 + 256 || size > left) return 0;
        d->huffman[at[0] >> 4][at[0] & 3] = at + 1;
    }
    return 1;
}

/* The profile is not applied, but libjpeg-turbo warns unless its parts are all there. */
static int note_profile_part(Definitions *d, int number, int parts, size_t bytes) {
    if (number == 1 && !d->profile_parts) d->profile_parts = parts;
    d->profile_bytes += bytes;
    return number == ++d->profile_parts_seen && parts == d->profile_parts;
}

static int define(Definitions *d, int marker, const uint8_t *at, size_t size) {
    switch (marker) {
    case SOF0:
    case SOF1:
        if (d->frame || size < 6 || size != 6 + 3 * (size_t)at[5]) return 0;
        d->frame = at;
        return 1;
    case DQT: return define_quantisation(d, at, size);
    case DHT: return define_huffman(d, at, size);
    case DRI:
        if (size != 2) return 0;
        d->interval = two_bytes(at);
        return 1;
    case APP0:
        if (size < 14 || memcmp(at, "JFIF", 5)) return 1;
        d->jfif = 1;
        return at[5] == 1; /* the major version */
    case APP1: d->has_metadata = 1; return 1;
    case APP2: return size < 14 || memcmp(at, "ICC_PROFILE", 12) || note_profile_part(d, at[12], at[13], size - 14);
    case APP14:
        if (size >= 12 && !memcmp(at, "Adobe", 5)) d->adobe = 1, d->adobe_transform = at[11];
        return 1;
    default: return marker == COM || (APP0 <= marker && marker <= APP15);
    }
}

static int is_ycbcr(const Definitions *d) {
    const uint8_t first = d->frame[6], second = d->frame[9], third = d->frame[12]; /* the components' names */
    if (first == second || second == third || first == third) return 0;
    if (d->jfif) return 1;
    return d->adobe ? d->adobe_transform == 1 : !(first == 'R' && second == 'G' && third == 'B');
}

/* `framed` is the component's three bytes in the frame's header, and `scanned` its two in the scan's. */
static int read_component(Component *c, const Definitions *d, const uint8_t *framed, const uint8_t *scanned) {
    if (framed[0] != scanned[0] || framed[2] > 3 || scanned[1] & ~0x33) return 0;
    const uint8_t *table = d->quantisation[framed[2]];
    c->across = framed[1] >> 4, c->down = framed[1] & 15;
    c->dc = d->huffman[0][scanned[1] >> 4], c->ac = d->huffman[1][scanned[1] & 3];
    if (!table || !c->dc || !c->ac || c->across < 1 || c->across > 2 || c->down < 1 || c->down > 2) return 0;
    int any = 0;
    for (int k = 0; k < 64; k++)
        any |= c->steps[k] = (uint16_t)(table[0] & 0x10 ? two_bytes(table + 1 + 2 * k) : table[1 + k]);
    return any <= INT16_MAX;
}

static int read_scan_header(Header *h, const Definitions *d, const uint8_t *at, size_t size) {
    if (!d->frame || d->frame[0] != 8) return 0;
    if (d->profile_parts_seen != d->profile_parts || (d->profile_parts && !d->profile_bytes)) return 0;
    h->height = two_bytes(d->frame + 1), h->width = two_bytes(d->frame + 3), h->components = d->frame[5];
    if (MIN(h->height, h->width) < 1 || MAX(h->height, h->width) > MAX_SIDE) return 0;
    if (h->components != 1 && !(h->components == 3 && is_ycbcr(d))) return 0;
    /* One scan, with every component and all of each coefficient. */
    if (size != 4 + 2 * (size_t)h->components || at[0] != h->components || memcmp(at + size - 3, "\0\x3F\0", 3))
        return 0;

    Component *luma = h->component, *blue = luma + 1, *red = luma + 2;
    for (int c = 0; c < h->components; c++)
        if (!read_component(h->component + c, d, d->frame + 6 + 3 * c, at + 1 + 2 * c)) return 0;
    if (h->components == 1) {
        h->blocks = luma->across = luma->down = 1; /* a sole component is never interleaved */
    } else {
        h->blocks = luma->across * luma->down + 2 * blue->across * blue->down;
        if (blue->across != red->across || blue->down != red->down || blue->across > luma->across ||
            blue->down > luma->down || h->blocks > MAX_BLOCKS)
            return 0;
    }
    h->mcu_rows = DIVIDE_UP(h->height, 8 * luma->down), h->mcu_columns = DIVIDE_UP(h->width, 8 * luma->across);
    const size_t mcus = h->mcu_rows * h->mcu_columns;
    h->interval = d->interval ? MIN(d->interval, mcus) : mcus;
    h->has_metadata = d->has_metadata;
    h->scan = at + size;
    /* A block takes two bits or more, so a small file cannot claim much time or memory. */
    return mcus * h->blocks / 4 + 2 * ((mcus - 1) / h->interval) < (size_t)(h->end - h->scan);
}

int read_header(Header *h, const uint8_t *file, size_t size) {
    if (size < 2 || size > MAX_FILE_BYTES || two_bytes(file) != 0xFFD8) return 0;
    Definitions definitions = {0};
    h->end = file + size;
    for (const uint8_t *at = file + 2; h->end - at >= 4 && at[0] == 0xFF; at += 2 + two_bytes(at + 2)) {
        const ptrdiff_t length = two_bytes(at + 2) - 2;
        if (length < 0 || length > h->end - at - 4) return 0;
        if (at[1] == SOS) return read_scan_header(h, &definitions, at + 4, length);
        if (!define(&definitions, at[1], at + 4, length)) return 0;
    }
    return 0;
}
