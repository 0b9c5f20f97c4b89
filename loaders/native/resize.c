#include <math.h>

#include "kernels.h"

/* ---- Weights ---- */

static inline double area_to(double x) {
    x = MAX(-1, MIN(x, 1));
    return x - x * fabs(x) / 2;
}

static inline double shape(double x, double pixel, int kind) {
    x = fabs(x);
    if (kind == BILINEAR) return x < 1 ? 1 - x : 0;
    if (kind == BLOCKS) return area_to(x + pixel / 2) - area_to(x - pixel / 2);
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

static int make_filter(Filter *f, Span span, ptrdiff_t outputs, int kind) {
    const double scale = (span.stop - span.start) / (double)span.resized;
    const double stretch = kind == BLOCKS ? sqrt(MAX(scale * scale - 0.75, 1.0)) : MAX(scale, 1.0), shrink = 1 / stretch;
    const double reach = kind == BILINEAR ? stretch : kind == BLOCKS ? stretch + 0.5 : 2 * stretch;
    const ptrdiff_t low = (ptrdiff_t)span.start, high = (ptrdiff_t)ceil(span.stop);
    f->begin = MAX(span.offset, 0);
    f->count = MIN(span.offset + span.resized, outputs) - f->begin;
    f->taps = ROUND_UP(MIN((ptrdiff_t)ceil(2 * reach), high - low), 2);
    f->bits = MIN(14 + ilogb(stretch), 22); /* wider filters have smaller weights, and room for more bits */
    f->first = calloc(ROUND_UP(f->count, GROUP), sizeof *f->first);
    f->weights = calloc(ROUND_UP(f->count, GROUP) * f->taps, sizeof *f->weights);
    if (!f->first || !f->weights) return 0;

    for (ptrdiff_t i = 0; i < f->count; i++) {
        const double centre = span.start + ((double)(f->begin + i - span.offset) + 0.5) * scale;
        const ptrdiff_t first = MIN(MAX((ptrdiff_t)(centre - reach + 0.5), low), high - 1);
        const ptrdiff_t taps = MIN(f->taps, high - first);
        const double left = (double)first + 0.5 - centre;
        double total = 0, running = 0.5 + (1 << 23); /* the bias keeps it positive, so that a cast rounds it */
        for (ptrdiff_t t = 0; t < taps; t++) total += shape((left + (double)t) * shrink, shrink, kind);
        const double unit = (1 << f->bits) / total;
        /* Round the running sum, not each weight: then they add up exactly, and a flat colour stays as it is. */
        for (ptrdiff_t t = 0; t < taps; t++) {
            const int32_t before = (int32_t)running;
            running += shape((left + (double)t) * shrink, shrink, kind) * unit;
            f->weights[i * f->taps + t] = (int16_t)((int32_t)running - before);
        }
        f->first[i] = first, f->end = first + taps;
    }
    return 1;
}

static void free_filter(Filter *f) { free(f->first), free(f->weights), free(f->groups); }

static int fits(Span span, ptrdiff_t inputs, ptrdiff_t outputs) {
    return 0 <= span.start && span.start < span.stop && span.stop <= (double)inputs && span.resized > 0 &&
           outputs > 0 && span.offset < outputs && span.offset > -span.resized;
}

int layout_fits(const Layout *layout, ptrdiff_t height, ptrdiff_t width, const Output *out) {
    return fits(layout->rows, height, out->height) && fits(layout->columns, width, out->width);
}

/* ---- One image ---- */

/* Pixels in memory, or else a JPEG that is being decoded. */
typedef struct { const uint8_t *pixels; Decoder *decoder; ptrdiff_t height, width; } Picture;

/* Row y, with `readable` bytes from its start, in `spare` if need be. NULL if the JPEG is irregular. */
static const uint8_t *read_row(const Picture *picture, ptrdiff_t y, uint8_t *spare, ptrdiff_t readable) {
    if (picture->decoder) return decode_row(picture->decoder, y, spare) ? spare : NULL;
    const ptrdiff_t stride = 3 * picture->width;
    const uint8_t *row = picture->pixels + y * stride;
    return readable <= (picture->height - y) * stride ? row : memcpy(spare, row, stride);
}

void store_row(const Kernels *kernels, const Output *out, int c, ptrdiff_t y, ptrdiff_t x, const uint8_t *line, ptrdiff_t n) {
    if (n == 0) return;
    const ptrdiff_t step = out->strides[2];
    char *to = out->values + c * out->strides[0] + y * out->strides[1] + x * step;
    if (out->value_bytes == 4) {
        kernels->floats(line, to, step, n, out->scale[c], out->shift[c]);
    } else if (out->value_bytes == 2) {
        const uint16_t *table = out->table + 256 * c;
        for (ptrdiff_t i = 0; i < n; i++) *(uint16_t *)(to + i * step) = table[line[i]];
    } else if (step == 1) {
        memcpy(to, line, n);
    } else if (step == -1) {
        kernels->loops->reverse(line, (uint8_t *)to - (n - 1), n);
    } else {
        for (ptrdiff_t i = 0; i < n; i++) to[i * step] = (char)line[i];
    }
}

/* Of one RGB row. Zero weights and wide loads read past its end, and the decoder writes past it. */
static ptrdiff_t touched_bytes(const Picture *picture, const Filter *fx) {
    return ROUND_UP(3 * picture->width + MAX(3 * fx->taps + WINDOW_BYTES, 3 * OVERRUN), 64);
}

static Outcome across_then_down(const Picture *picture, const Filter *fy, const Filter *fx, int padding, const Output *out,
                                const Kernels *kernels) {
    const ptrdiff_t width = out->width, pitch = ROUND_UP(fx->count, GROUP), planar = ROUND_UP(3 * pitch, 64);
    const ptrdiff_t depth = fy->taps + ROWS, touched = touched_bytes(picture, fx);
    uint8_t *memory = calloc(64 + (depth + 1) * planar + ROWS * touched + width, 1);
    const uint8_t **rows = malloc(fy->taps * sizeof *rows);
    if (!memory || !rows) return free(memory), free((void *)rows), NO_MEMORY;
    uint8_t *ring = memory + -(uintptr_t)memory % 64, *line = ring + depth * planar, *spare = line + planar;
    const uint8_t *grey = memset(spare + ROWS * touched, padding, width);

    Outcome outcome = IRREGULAR;
    ptrdiff_t next = 0; /* the first source row that is not yet in the ring */
    for (ptrdiff_t y = 0; y < out->height; y++) {
        const ptrdiff_t i = y - fy->begin, right = fx->begin + fx->count;
        if (i < 0 || i >= fy->count) {
            for (int c = 0; c < 3; c++) store_row(kernels, out, c, y, 0, grey, width);
            continue;
        }
        for (next = MAX(next, fy->first[i]); next < MIN(fy->first[i] + fy->taps, fy->end); next += ROWS) {
            const uint8_t *from[ROWS];
            uint8_t *to[ROWS];
            for (ptrdiff_t k = 0, at = (uint32_t)next % (uint32_t)depth; k < ROWS; k++, at = at + 1 < depth ? at + 1 : 0) {
                from[k] = next + k < fy->end ? read_row(picture, next + k, spare + k * touched, touched) : from[0];
                if (!from[k]) goto finish;
                to[k] = ring + at * planar;
            }
            kernels->across(fx, from, to, pitch);
        }
        for (ptrdiff_t t = 0, at = (uint32_t)fy->first[i] % (uint32_t)depth; t < fy->taps; t++, at = at + 1 < depth ? at + 1 : 0)
            rows[t] = ring + at * planar;
        kernels->down(rows, fy->weights + i * fy->taps, fy->taps, fy->bits, line, planar);
        for (int c = 0; c < 3; c++) {
            store_row(kernels, out, c, y, 0, grey, fx->begin);
            store_row(kernels, out, c, y, fx->begin, line + c * pitch, fx->count);
            store_row(kernels, out, c, y, right, grey, width - right);
        }
    }
    outcome = DONE;
finish:
    free(memory), free((void *)rows);
    return outcome;
}

static Outcome down_then_across(const Picture *picture, const Filter *fy, const Filter *fx, const Output *out, const Kernels *kernels) {
    const ptrdiff_t taps = fy->taps, touched = touched_bytes(picture, fx), pitch = ROUND_UP(fx->count, GROUP);
    const ptrdiff_t left = 3 * fx->first[0], shown = ROUND_UP(3 * fx->end - left, 64);
    uint8_t *memory = calloc((taps + ROWS) * touched + ROWS * 3 * pitch, 1);
    const uint8_t **ring = malloc(2 * taps * sizeof *ring); /* each row is in it twice, so that any `taps` of them are neighbours */
    if (!memory || !ring) return free(memory), free((void *)ring), NO_MEMORY;
    uint8_t *lines[ROWS], *planes[ROWS];
    for (ptrdiff_t t = 0; t < 2 * taps; t++) ring[t] = memory;
    for (int k = 0; k < ROWS; k++) lines[k] = memory + (taps + k) * touched, planes[k] = memory + (taps + ROWS) * touched + k * 3 * pitch;

    Outcome outcome = IRREGULAR;
    for (ptrdiff_t y = 0, next = 0; y < out->height; y += ROWS) {
        const ptrdiff_t count = MIN(ROWS, out->height - y);
        for (ptrdiff_t k = 0, i = y; k < count; k++, i++) {
            for (next = MAX(next, fy->first[i]); next < MIN(fy->first[i] + taps, fy->end); next++) {
                const ptrdiff_t at = (uint32_t)next % (uint32_t)taps;
                const uint8_t *row = read_row(picture, next, memory + at * touched, touched);
                if (!row) goto finish;
                ring[at] = ring[at + taps] = row + left;
            }
            kernels->down(ring + (uint32_t)fy->first[i] % (uint32_t)taps, fy->weights + i * taps, taps, fy->bits, lines[k] + left, shown);
        }
        kernels->across(fx, (const uint8_t **)lines, planes, pitch);
        for (ptrdiff_t k = 0; k < count; k++)
            for (int c = 0; c < 3; c++) store_row(kernels, out, c, y + k, 0, planes[k] + c * pitch, fx->count);
    }
    outcome = DONE;
finish:
    free(memory), free((void *)ring);
    return outcome;
}

static Outcome render(const Picture *picture, const Filter *fy, Filter *fx, const Layout *layout, const Output *out, const Kernels *kernels) {
    if (kernels->prepare) kernels->prepare(fx);
    const Outcome outcome = layout->down_first ? down_then_across(picture, fy, fx, out, kernels)
                                               : across_then_down(picture, fy, fx, layout->padding, out, kernels);
    if (kernels->finish_floats) kernels->finish_floats();
    return outcome;
}

static int make_filters(Filter *fy, Filter *fx, const Layout *layout, const Output *out) {
    return make_filter(fy, layout->rows, out->height, layout->kind) && make_filter(fx, layout->columns, out->width, layout->kind);
}

Outcome resize_pixels(const uint8_t *pixels, ptrdiff_t height, ptrdiff_t width, const Layout *layout, const Output *out,
                      const Kernels *kernels) {
    const Picture picture = {pixels, NULL, height, width};
    Filter fy = {0}, fx = {0};
    const Outcome outcome = make_filters(&fy, &fx, layout, out) ? render(&picture, &fy, &fx, layout, out, kernels) : NO_MEMORY;
    free_filter(&fy), free_filter(&fx);
    return outcome;
}

Outcome resize_jpeg(Decoder *decoder, const Header *header, int factor, const Layout *layout, const Output *out,
                    const Kernels *kernels) {
    const Picture picture = {NULL, decoder, DIVIDE_UP(header->height, factor), DIVIDE_UP(header->width, factor)};
    Filter fy = {0}, fx = {0};
    Outcome outcome = NO_MEMORY;
    if (make_filters(&fy, &fx, layout, out)) {
        outcome = start_decoding(decoder, header, factor, (Region){fy.first[0], fy.end, fx.first[0], fx.end}, kernels);
        if (outcome == DONE) outcome = render(&picture, &fy, &fx, layout, out, kernels);
        outcome = finish_decoding(decoder, outcome);
    }
    free_filter(&fy), free_filter(&fx);
    return outcome;
}

void normalise_planes(const uint8_t *planes, const Output *out, const Kernels *kernels) {
    for (int c = 0; c < 3; c++)
        for (ptrdiff_t y = 0; y < out->height; y++, planes += out->width) store_row(kernels, out, c, y, 0, planes, out->width);
    if (kernels->finish_floats) kernels->finish_floats();
}
