#include "decoder.h"

#include "../kernels.h"

#define MCUS_AT_ONCE 16       /* few enough to stay in L1 from the summing of DC values until they are cleared */
#define KEPT_BYTES (16 << 20) /* a larger buffer is freed after its picture */
#define EDGE 64               /* bytes before each row of samples */

/* The latest samples of one component. */
typedef struct {
    uint8_t *samples;
    ptrdiff_t pitch, rows;   /* the rows are a power of two, and row y is at y % rows */
    ptrdiff_t height, width; /* of the whole component */
    int size;                /* of a block, in samples */
    int16_t steps[64];       /* in the order of ZIGZAG_INDEX */
} Band;

struct JpegDecoder {
    Entropy entropy;
    Progressive progressive;
    const Header *header;
    const Kernels *kernels;
    Buffer memory; /* for the bands and the widened rows */
    Band bands[3];
    uint8_t *widened[2];
    Region region;
    Region mcus;                               /* those that the region needs */
    size_t next_row;                           /* of MCUs */
    int half_height, half_width, interpolates; /* of chroma */
    int is_plain;                              /* it has so few bits that looking for flat blocks pays */
};

JpegDecoder *new_jpeg_decoder(void) { return calloc(1, sizeof(JpegDecoder)); }

void free_jpeg_decoder(JpegDecoder *d) {
    if (d) discard(&d->entropy.data), discard(&d->entropy.ends), discard(&d->memory);
    if (d) discard(&d->progressive.data), discard(&d->progressive.scans), discard(&d->progressive.row);
    free(d);
}

static uint8_t *row_of(const Band *band, ptrdiff_t y) { return band->samples + (y & (band->rows - 1)) * band->pitch; }

/* ---- Blocks to samples ---- */

/* A block is its mean at 1/8 of the size, and at any size if it has only a DC value. */
ALWAYS_INLINE int means(const Blocks *given, int size) {
    const Blocks blocks = *given;
    unsigned all = 0;
    for (size_t i = 0; i < blocks.count; i++) {
        const int mean = (*block_at(&blocks, i) * blocks.steps[0] + 4) >> 3;
        const uint64_t row = clamp_to_byte(mean + 128) * UINT64_C(0x0101010101010101);
        all |= (unsigned)(mean + SAFE_SAMPLE);
        UNROLLED for (int y = 0; y < size; y++)
            memcpy(blocks.samples + y * blocks.pitch + i * size, &row, size);
    }
    return all < 2 * SAFE_SAMPLE;
}

static int are_flat(const Blocks *blocks) {
    for (size_t i = 0; i < blocks->count; i++) {
        const int16_t *block = block_at(blocks, i);
        uint64_t any, four;
        memcpy(&any, block + 1, sizeof any);
        UNROLLED for (int k = 4; k < 64; k += 4)
            memcpy(&four, block + k, sizeof four), any |= four;
        if (any) return 0;
    }
    return 1;
}

static int to_samples(const JpegDecoder *d, const Blocks *blocks, int size) {
    if (size == 1) return means(blocks, 1);
    if (!d->is_plain || !are_flat(blocks)) return d->kernels->idct(blocks, size);
    return size == 8 ? means(blocks, 8) : size == 4 ? means(blocks, 4) : means(blocks, 2);
}

static int transform(JpegDecoder *d, const int16_t *mcus, size_t column, size_t count) {
    for (int c = 0; c < d->header->components; c++) {
        const Component *component = d->header->component + c;
        const Band *band = d->bands + c;
        for (int row = 0; row < component->down; row++, mcus += 64 * component->across) {
            uint8_t *samples = row_of(band, (d->next_row * component->down + row) * band->size);
            const Blocks blocks = {mcus,
                                   count * component->across,
                                   component->across - 1,
                                   64 * d->header->blocks,
                                   band->steps,
                                   samples + column * component->across * band->size,
                                   band->pitch};
            if (!to_samples(d, &blocks, band->size)) return 0;
        }
    }
    return 1;
}

/* Interpolation takes a row's first and last samples for their own neighbours. */
static void repeat_edges(JpegDecoder *d) {
    for (int c = 1; c < 3; c++) {
        const Band *band = d->bands + c;
        const ptrdiff_t rows = band->size * d->header->component[c].down;
        for (ptrdiff_t y = 0; y < rows; y++) {
            uint8_t *row = row_of(band, d->next_row * rows + y);
            row[-1] = row[0], row[band->width] = row[band->width - 1];
        }
    }
}

/* These two transform the MCUs of the next row from `left` to `right`. */
static int decode_sequentially(JpegDecoder *d, size_t left, size_t right) {
    const size_t columns = d->header->mcu_columns;
    for (size_t column = 0, count; column < columns; column += count) {
        count = MIN((column < left ? left : column < right ? right : columns) - column, MCUS_AT_ONCE);
        const int16_t *mcus = next_mcus(&d->entropy, &count);
        if (!mcus || (left <= column && column < right && !transform(d, mcus, column, count))) return 0;
    }
    return 1;
}

static int decode_progressively(JpegDecoder *d, size_t left, size_t right) {
    const int16_t *mcus = next_mcu_row(&d->progressive, left, right, d->kernels);
    return mcus && (left == right || transform(d, mcus + 64 * d->header->blocks * left, left, right - left));
}

static int decode_mcu_row(JpegDecoder *d) {
    const int shows = d->mcus.top <= (ptrdiff_t)d->next_row && (ptrdiff_t)d->next_row < d->mcus.bottom;
    const size_t left = shows ? d->mcus.left : 0, right = shows ? d->mcus.right : 0;
    if (!(d->header->is_progressive ? decode_progressively : decode_sequentially)(d, left, right)) return 0;
    if (shows && d->half_width) repeat_edges(d);
    d->next_row++;
    return 1;
}

/* ---- Samples to rows ---- */

static int rgb_row(Decoders *decoders, ptrdiff_t y, uint8_t *rgb) {
    JpegDecoder *d = decoders->jpeg;
    const int colour = d->header->components == 3, between_rows = d->half_height && d->interpolates;
    const ptrdiff_t nearer = y >> d->half_height;
    const ptrdiff_t farther = between_rows ? MAX(0, MIN(nearer + (y & 1 ? 1 : -1), d->bands[1].height - 1)) : nearer;
    const ptrdiff_t rows_in_mcu = (d->bands[0].size * d->header->component[0].down) >> d->half_height;
    while ((ptrdiff_t)d->next_row * rows_in_mcu <= MAX(nearer, farther))
        if (!decode_mcu_row(d)) return 0;

    const ptrdiff_t left = d->region.left & ~1, width = d->region.right - left;
    SampleRows rows = {.kind = colour ? FULL_CHROMA : GREY, .luma = row_of(d->bands, y) + left};
    for (int c = 0; colour && c < 2; c++) {
        rows.nearer[c] = row_of(d->bands + 1 + c, nearer) + (left >> d->half_width);
        rows.farther[c] = row_of(d->bands + 1 + c, farther) + (left >> d->half_width);
        if (d->half_width && !d->interpolates) {
            for (ptrdiff_t x = 0; x < width; x++) d->widened[c][x] = rows.nearer[c][x / 2];
            rows.nearer[c] = rows.farther[c] = d->widened[c];
        }
    }
    if (d->half_width && d->interpolates) {
        rows.kind = HALF_WIDTH;
        rows.rounding[0] = between_rows ? 8 : 4, rows.rounding[1] = between_rows ? 7 : 8;
    } else if (between_rows) {
        rows.kind = HALF_HEIGHT;
        rows.rounding[0] = rows.rounding[1] = y & 1 ? 8 : 4;
    }
    d->kernels->to_rgb(&rows, rgb + 3 * left, width);
    return 1;
}

/* ---- One picture ---- */

static void size_bands(JpegDecoder *d, int factor) {
    const Header *h = d->header;
    const Component *luma = h->component, *chroma = h->component + h->components - 1;
    /* At a reduced size, libjpeg-turbo gives 4:2:0's chroma a larger transform instead of interpolating it. */
    const int doubled = factor > 1 && luma->across > chroma->across && luma->down > chroma->down;
    d->half_height = !doubled && luma->down > chroma->down;
    d->half_width = !doubled && luma->across > chroma->across;
    for (int c = 0; c < h->components; c++) {
        const Component *component = h->component + c;
        Band *band = d->bands + c;
        band->size = 8 / factor << (c && doubled);
        band->height = DIVIDE_UP(h->height * component->down * band->size, 8 * luma->down);
        band->width = DIVIDE_UP(h->width * component->across * band->size, 8 * luma->across);
        /* An odd number of cache lines, so that a block's rows do not compete for one place in the cache. */
        band->pitch = (EDGE + ROUND_UP(h->mcu_columns * component->across * band->size + OVERRUN + 1, 64)) | 64;
        band->rows = component->down * band->size << d->half_height; /* interpolation looks into the next MCU */
        for (int k = 0; k < 64; k++) band->steps[k] = (int16_t)component->steps[ZIGZAG_INDEX[k]];
    }
    /* It only repeats chroma at the smallest size, and in the narrowest pictures. */
    d->interpolates = factor < 8 && !(d->half_width && d->bands[1].width <= 2);
}

static Outcome start(Decoders *decoders, const Source *source, Region region, const Kernels *kernels) {
    JpegDecoder *d = decoders->jpeg;
    const Header *h = source->file;
    const int factor = source->factor;
    d->header = h, d->kernels = kernels, d->region = region, d->next_row = 0;
    d->is_plain = (size_t)(h->end - h->scan) < 2 * h->mcu_rows * h->mcu_columns * h->blocks;
    size_bands(d, factor);
    const ptrdiff_t high = 8 / factor * h->component[0].down, wide = 8 / factor * h->component[0].across;
    const ptrdiff_t above = 2 * d->half_height, beside = 2 * d->half_width; /* the reach of interpolation */
    d->mcus = (Region){
        MAX(region.top - above, 0) / high, MIN(DIVIDE_UP(region.bottom + above, high), (ptrdiff_t)h->mcu_rows),
        MAX(region.left - beside, 0) / wide, MIN(DIVIDE_UP(region.right + beside, wide), (ptrdiff_t)h->mcu_columns)};

    const size_t line = d->bands[0].pitch;
    size_t bytes = 64 + 2 * line;
    for (int c = 0; c < h->components; c++) bytes += d->bands[c].rows * d->bands[c].pitch;
    uint8_t *next = reserve(&d->memory, bytes);
    if (!next) return NO_MEMORY;
    next += -(uintptr_t)next % 64;
    d->widened[0] = next, d->widened[1] = next + line, next += 2 * line;
    for (int c = 0; c < h->components; c++)
        d->bands[c].samples = next + EDGE, next += d->bands[c].rows * d->bands[c].pitch;
    return h->is_progressive ? start_progressive(&d->progressive, h) : start_entropy(&d->entropy, h, kernels);
}

static Outcome finish(Decoders *decoders, Outcome outcome) {
    JpegDecoder *d = decoders->jpeg;
    d->mcus.bottom = 0;
    while (outcome == DONE && d->next_row < d->header->mcu_rows)
        if (!decode_mcu_row(d)) outcome = IRREGULAR;
    if (outcome == DONE && !d->header->is_progressive && !ends_here(&d->entropy)) outcome = IRREGULAR;
    stop_entropy(&d->entropy);
    if (d->progressive.data.size > KEPT_BYTES) discard(&d->progressive.data);
    if (d->entropy.data.size + d->entropy.ends.size > KEPT_BYTES) discard(&d->entropy.data), discard(&d->entropy.ends);
    return outcome;
}

const Codec JPEG_CODEC = {start, rgb_row, finish};
