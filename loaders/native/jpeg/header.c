#include "header.h"

#define MAX_FILE_BYTES (1 << 28) /* so that a position in bits fits 32 bits */
#define MAX_SIDE 65500           /* libjpeg-turbo's */

enum {
    SOF0 = 0xC0,
    SOF1 = 0xC1,
    SOF2 = 0xC2,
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
    case SOF2:
        if (d->frame || size < 6 || size != 6 + 3 * (size_t)at[5]) return 0;
        d->frame = at, d->is_progressive = marker == SOF2;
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

/* `framed` is the component's three bytes in the frame's header. */
static int read_component(Component *c, const Definitions *d, const uint8_t *framed) {
    const uint8_t *table = framed[2] > 3 ? NULL : d->quantisation[framed[2]];
    c->across = framed[1] >> 4, c->down = framed[1] & 15;
    if (!table || c->across < 1 || c->across > 2 || c->down < 1 || c->down > 2) return 0;
    int any = 0;
    for (int k = 0; k < 64; k++)
        any |= c->steps[k] = (uint16_t)(table[0] & 0x10 ? two_bytes(table + 1 + 2 * k) : table[1 + k]);
    return any <= INT16_MAX;
}

static int read_frame(Header *h, const Definitions *d) {
    if (!d->frame || d->frame[0] != 8) return 0;
    if (d->profile_parts_seen != d->profile_parts || (d->profile_parts && !d->profile_bytes)) return 0;
    h->height = two_bytes(d->frame + 1), h->width = two_bytes(d->frame + 3), h->components = d->frame[5];
    if (MIN(h->height, h->width) < 1 || MAX(h->height, h->width) > MAX_SIDE) return 0;
    if (h->components != 1 && !(h->components == 3 && is_ycbcr(d))) return 0;
    Component *luma = h->component, *blue = luma + 1, *red = luma + 2;
    for (int c = 0; c < h->components; c++)
        if (!read_component(h->component + c, d, d->frame + 6 + 3 * c)) return 0;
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
    h->has_metadata = d->has_metadata, h->is_progressive = d->is_progressive;
    return 1;
}

/* The bytes of the segment at `at` that follow its length, or -1 unless the file holds it. */
static ptrdiff_t segment_size(const Header *h, const uint8_t *at) {
    const ptrdiff_t size = h->end - at >= 4 && at[0] == 0xFF ? two_bytes(at + 2) - 2 : -1;
    return size <= h->end - at - 4 ? MAX(size, -1) : -1;
}

static int read_scan(ScanHeader *s, const Header *h, const Definitions *d, const uint8_t *at, size_t size) {
    if (size < 6 || size != 4 + 2 * (size_t)at[0]) return 0;
    *s = (ScanHeader){
        at[0],    .first = at[size - 3], .last = at[size - 2], at[size - 1] >> 4, at[size - 1] & 15, d->interval,
        at + size};
    for (int i = 0, c = 0; i < s->components; i++, c++) {
        const int name = at[1 + 2 * i], tables = at[2 + 2 * i];
        while (c < h->components && d->frame[6 + 3 * c] != name) c++;
        if (c >= h->components || tables & ~0x33) return 0;
        s->component[i] = c, s->tables[i] = s->first ? d->huffman[1][tables & 3] : d->huffman[0][tables >> 4];
    }
    return 1;
}

/* With every component, and all of each coefficient. */
static int read_only_scan(Header *h, const Definitions *d, const uint8_t *at, size_t size) {
    ScanHeader s;
    if (!read_scan(&s, h, d, at, size) || s.components != h->components || s.first || s.last != 63 || s.high || s.low)
        return 0;
    for (int c = 0; c < h->components; c++)
        if (!(h->component[c].dc = s.tables[c]) || !(h->component[c].ac = d->huffman[1][at[2 + 2 * c] & 3])) return 0;
    h->scan = s.data;
    return 1;
}

int read_progressive_scan(ScanHeader *s, const Header *h, Definitions *d, const uint8_t *at) {
    for (ptrdiff_t size; (size = segment_size(h, at)) >= 0; at += 4 + size) {
        if (at[1] == SOS)
            return read_scan(s, h, d, at + 4, size) && s->low <= 13 && (!s->high || s->high == s->low + 1) &&
                   (s->first ? s->first <= s->last && s->last <= 63 && s->components == 1 : !s->last);
        if (!(at[1] == DHT || at[1] == DRI || at[1] == COM) || !define(d, at[1], at + 4, size)) return 0;
    }
    return 0;
}

int read_header(Header *h, const uint8_t *file, size_t bytes) {
    if (bytes < 2 || bytes > MAX_FILE_BYTES || two_bytes(file) != 0xFFD8) return 0;
    Definitions *d = &h->definitions;
    const uint8_t *at = file + 2;
    ptrdiff_t size;
    *d = (Definitions){0}, h->end = file + bytes;
    for (; (size = segment_size(h, at)) >= 0 && at[1] != SOS; at += 4 + size)
        if (!define(d, at[1], at + 4, size)) return 0;
    h->scan = at;
    if (size < 0 || !read_frame(h, d) || !(h->is_progressive || read_only_scan(h, d, at + 4, size))) return 0;
    /* A block takes two bits or more, or one in a progressive file, so a small file cannot claim much time or memory.
     */
    const size_t mcus = h->mcu_rows * h->mcu_columns;
    return mcus * h->blocks / (4 << h->is_progressive) + 2 * ((mcus - 1) / h->interval) < (size_t)(h->end - h->scan);
}
