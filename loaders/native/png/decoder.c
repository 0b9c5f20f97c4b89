#include "decoder.h"

#include "../kernels.h"

#define MAX_SIDE 65535

struct PngDecoder {
    const Png *png;
    const Kernels *kernels;
    Buffer memory;
    Scanlines group;
    ptrdiff_t next; /* the first row after those of the group */
    Region region;
    uint8_t colours[256][4];
};

PngDecoder *new_png_decoder(void) { return calloc(1, sizeof(PngDecoder)); }

void free_png_decoder(PngDecoder *d) {
    if (d) discard(&d->memory);
    free(d);
}

int png_fits(const Png *png, size_t bytes, int as_rgb) {
    const int bits = png->bits, is_short = bits == 1 || bits == 2 || bits == 4;
    if (MIN(png->size.height, png->size.width) < 1 || MAX(png->size.height, png->size.width) > MAX_SIDE) return 0;
    if (png->channels < 1 || png->channels > 4 || png->colours > (png->channels == 1 ? 256 : 0)) return 0;
    if (bits != 8 && !(png->channels == 1 && (as_rgb ? is_short && png->colours : is_short || bits == 16))) return 0;
    return bytes == (uint64_t)png->size.height * (1 + png_row_bytes(png, png->size.width));
}

/* ---- Rows as the file holds them ---- */

static const uint8_t *scanline(const Png *png, ptrdiff_t y) {
    return png->scanlines + y * (1 + png_row_bytes(png, png->size.width));
}

static Outcome start_unfiltering(PngDecoder *d, const Png *png, ptrdiff_t width, const Kernels *kernels) {
    for (ptrdiff_t y = 0; y < png->size.height; y++)
        if (*scanline(png, y) > PAETH) return IRREGULAR;
    const ptrdiff_t bytes = png_row_bytes(png, width), pitch = ROUND_UP(PNG_BEFORE + bytes + PNG_AFTER, 64) | 64;
    uint8_t *memory = reserve(&d->memory, (2 * PNG_ROWS + 1) * pitch);
    if (!memory) return NO_MEMORY;
    memset(memory, 0, (2 * PNG_ROWS + 1) * pitch);
    d->group = (Scanlines){memory + PNG_BEFORE, memory + PNG_BEFORE + (PNG_ROWS + 1) * pitch, pitch, bytes,
                           DIVIDE_UP(png->bits * png->channels, 8)};
    d->png = png, d->kernels = kernels, d->next = 0;
    return DONE;
}

static const uint8_t *unfiltered_row(PngDecoder *d, ptrdiff_t y) {
    Scanlines *group = &d->group;
    assert(d->next - PNG_ROWS <= y && y < d->png->size.height);
    for (; d->next <= y; d->next += PNG_ROWS) {
        memcpy(group->rows - group->pitch, group->rows + (PNG_ROWS - 1) * group->pitch, group->bytes);
        memset(group->filters, UNFILTERED, PNG_ROWS);
        for (ptrdiff_t row = 0; row < MIN(PNG_ROWS, d->png->size.height - d->next); row++) {
            const uint8_t *from = scanline(d->png, d->next + row);
            group->filters[row] = *from;
            memcpy((uint8_t *)group->filtered + row * group->pitch, from + 1, group->bytes);
        }
        d->kernels->unfilter(group);
    }
    return group->rows + y % PNG_ROWS * group->pitch;
}

Outcome unfilter_png(PngDecoder *d, const Png *png, uint8_t *rows, const Kernels *kernels) {
    const Outcome outcome = start_unfiltering(d, png, png->size.width, kernels);
    for (ptrdiff_t y = 0; outcome == DONE && y < png->size.height; y++)
        memcpy(rows + y * d->group.bytes, unfiltered_row(d, y), d->group.bytes);
    return outcome;
}

/* ---- Rows in RGB ---- */

/* Returns 0 for an index past the palette, whose colour differs between Pillow's releases. */
ALWAYS_INLINE int look_up_colours(const PngDecoder *d, const uint8_t *row, uint8_t *rgb, int bits) {
    unsigned most = 0;
    for (size_t x = d->region.left, right = d->region.right; x < right; x++) {
        const unsigned index = row[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1 << bits) - 1);
        memcpy(rgb + 3 * x, d->colours[index], 4);
        most = MAX(most, index);
    }
    return most < d->png->colours;
}

static Outcome start(Decoders *decoders, const Source *source, Region region, const Kernels *kernels) {
    PngDecoder *d = decoders->png;
    const Png *png = source->file;
    for (ptrdiff_t index = 0; index < png->colours; index++) memcpy(d->colours[index], png->palette + 3 * index, 3);
    d->region = region;
    return start_unfiltering(d, png, region.right, kernels);
}

static int rgb_row(Decoders *decoders, ptrdiff_t y, uint8_t *rgb) {
    PngDecoder *d = decoders->png;
    const int bits = d->png->bits, channels = d->png->channels;
    const ptrdiff_t left = d->region.left, n = d->region.right - left;
    const uint8_t *row = unfiltered_row(d, y);
    if (d->png->colours) return bits == 8 ? look_up_colours(d, row, rgb, 8) : look_up_colours(d, row, rgb, bits);
    row += channels * left, rgb += 3 * left;
    if (channels == 3)
        memcpy(rgb, row, 3 * n);
    else if (channels == 1)
        d->kernels->loops->join(row, row, row, rgb, n);
    else
        d->kernels->loops->drop_alpha(row, channels, rgb, n);
    return 1;
}

static Outcome finish(Decoders *decoders, Outcome outcome) { return outcome; }

const Codec PNG_CODEC = {start, rgb_row, finish};
