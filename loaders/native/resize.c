#include "kernels.h"

typedef struct {
    const Source *source;
    Decoders *decoders;
    uint8_t *planes; /* six rows of them, if the picture is or becomes grey */
    Filter rows, columns;
    ptrdiff_t touched; /* bytes of an RGB row. Zero weights and wide loads read past its end, and the decoder writes
                          past it */
    const Output *out;
    const Kernels *kernels;
} Resizing;

/* Row y in RGB, in `spare` if need be. NULL if the file is irregular. */
static const uint8_t *source_row(const Resizing *r, ptrdiff_t y, uint8_t *spare) {
    const Source *source = r->source;
    const ptrdiff_t width = source->size.width, at = y * width;
    if (source->codec) return source->codec->row(r->decoders, y, spare) ? spare : NULL;
    if (!source->pixels)
        return r->kernels->loops->join(source->planes[0] + at, source->planes[1] + at, source->planes[2] + at, spare,
                                       width),
               spare;
    return r->touched <= 3 * (source->size.height - y) * width ? source->pixels + 3 * at
                                                               : memcpy(spare, source->pixels + 3 * at, 3 * width);
}

/* Into `to`, if need be. */
static const uint8_t *grey_row(const Resizing *r, ptrdiff_t y, uint8_t *spare, uint8_t *to) {
    const Source *source = r->source;
    const ptrdiff_t n = source->size.width;
    if (source->planes[0] && source->is_grey) return source->planes[0] + y * n;
    const uint8_t *row = source_row(r, y, spare);
    if (!row) return NULL;
    uint8_t *const planes[3] = {source->is_grey ? to : r->planes, r->planes + n, r->planes + 2 * n};
    r->kernels->loops->split(row, planes[0], planes[1], planes[2], n);
    if (!source->is_grey) r->kernels->loops->grey(planes, to, n, AS_PILLOW);
    return to;
}

/* The rows from `y` on, as the three channels of one row. With a `count` of 1, they are all row `y`. */
static const uint8_t *read_rows(const Resizing *r, ptrdiff_t y, int count, uint8_t *spare) {
    if (!r->planes || (count == 1 && r->source->is_grey)) return source_row(r, y, spare);
    const ptrdiff_t n = r->source->size.width;
    const uint8_t *grey[3] = {NULL};
    for (int c = 0; c < 3; c++)
        if (!(grey[c] =
                  c < count && y + c < r->rows.end ? grey_row(r, y + c, spare, r->planes + (3 + c) * n) : grey[0]))
            return NULL;
    return r->kernels->loops->join(grey[0], grey[1], grey[2], spare, n), spare;
}

static void store_planar(const Resizing *r, ptrdiff_t y, const uint8_t *line, ptrdiff_t pitch) {
    store_row(r->out, y, (const uint8_t *const[]){line, line + pitch, line + 2 * pitch}, r->kernels);
}

/* Three rows of a grey picture go across together, in the place of one row's three channels. */
ALWAYS_INLINE Outcome across_then_down(const Resizing *r, int together) {
    const Filter *fy = &r->rows, *fx = &r->columns;
    const ptrdiff_t pitch = ROUND_UP(fx->count, GROUP), planar = ROUND_UP(3 * pitch, 64), top = fy->first[0];
    const ptrdiff_t depth = DIVIDE_UP(fy->taps + together - 1, together) + ROWS;
    uint8_t *memory = calloc(64 + (depth + 1) * planar + ROWS * r->touched, 1);
    const uint8_t **rows = malloc(fy->taps * sizeof *rows);
    if (!memory || !rows) return free(memory), free((void *)rows), NO_MEMORY;
    uint8_t *ring = memory + -(uintptr_t)memory % 64, *line = ring + depth * planar, *spare = line + planar;

    Outcome outcome = IRREGULAR;
    ptrdiff_t next = 0; /* the first entry that is not yet in the ring. Each holds `together` rows, from the top */
    for (ptrdiff_t y = 0; y < fy->count; y++) {
        const ptrdiff_t first = (fy->first[y] - top) / together, stop = MIN(fy->first[y] + fy->taps, fy->end);
        for (next = MAX(next, first); top + next * together < stop; next += ROWS) {
            const uint8_t *from[ROWS];
            uint8_t *to[ROWS];
            for (ptrdiff_t k = 0, at = (uint32_t)next % (uint32_t)depth; k < ROWS;
                 k++, at = at + 1 < depth ? at + 1 : 0) {
                const ptrdiff_t row = top + (next + k) * together;
                from[k] = row < fy->end ? read_rows(r, row, together, spare + k * r->touched) : from[0];
                if (!from[k]) goto finish;
                to[k] = ring + at * planar;
            }
            r->kernels->across(fx, from, to, pitch);
        }
        ptrdiff_t at = (uint32_t)first % (uint32_t)depth, c = (fy->first[y] - top) % together;
        for (ptrdiff_t t = 0; t < fy->taps; t++) {
            rows[t] = ring + at * planar + c * pitch;
            if (++c == together) c = 0, at = at + 1 < depth ? at + 1 : 0;
        }
        r->kernels->down(fy, y, rows, line, together > 1 ? ROUND_UP(pitch, 64) : planar);
        store_planar(r, y, line, together > 1 ? 0 : pitch);
    }
    outcome = DONE;
finish:
    free(memory), free((void *)rows);
    return outcome;
}

static Outcome down_then_across(const Resizing *r) {
    const Filter *fy = &r->rows, *fx = &r->columns;
    const ptrdiff_t taps = fy->taps, touched = r->touched, pitch = ROUND_UP(fx->count, GROUP);
    const ptrdiff_t left = 3 * fx->first[0], shown = ROUND_UP(3 * fx->end - left, 64);
    uint8_t *memory = calloc((taps + ROWS) * touched + ROWS * 3 * pitch, 1);
    const uint8_t **ring =
        malloc(2 * taps * sizeof *ring); /* each row is in it twice, so that any `taps` are neighbours */
    if (!memory || !ring) return free(memory), free((void *)ring), NO_MEMORY;
    uint8_t *lines[ROWS], *planes[ROWS];
    for (ptrdiff_t t = 0; t < 2 * taps; t++) ring[t] = memory;
    for (int k = 0; k < ROWS; k++)
        lines[k] = memory + (taps + k) * touched, planes[k] = memory + (taps + ROWS) * touched + k * 3 * pitch;

    Outcome outcome = IRREGULAR;
    for (ptrdiff_t y = 0, next = 0; y < fy->count; y += ROWS) {
        const ptrdiff_t count = MIN(ROWS, fy->count - y);
        for (ptrdiff_t k = 0, i = y; k < count; k++, i++) {
            for (next = MAX(next, fy->first[i]); next < MIN(fy->first[i] + taps, fy->end); next++) {
                const ptrdiff_t at = (uint32_t)next % (uint32_t)taps;
                const uint8_t *row = read_rows(r, next, 1, memory + at * touched);
                if (!row) goto finish;
                ring[at] = ring[at + taps] = row + left;
            }
            r->kernels->down(fy, i, ring + (uint32_t)fy->first[i] % (uint32_t)taps, lines[k] + left, shown);
        }
        r->kernels->across(fx, (const uint8_t **)lines, planes, pitch);
        for (ptrdiff_t k = 0; k < count; k++) store_planar(r, y + k, planes[k], pitch);
    }
    outcome = DONE;
finish:
    free(memory), free((void *)ring);
    return outcome;
}

Outcome resize(const Source *source, Decoders *decoders, const Layout *layout, const Output *out,
               const Kernels *kernels) {
    Resizing r = {source, decoders, .out = out, .kernels = kernels};
    Outcome outcome = NO_MEMORY;
    if ((layout->is_grey || source->is_grey) && !(r.planes = malloc((size_t)6 * source->size.width))) return outcome;
    if (make_filter(&r.rows, &layout->rows, layout->kind, layout->arithmetic) &&
        make_filter(&r.columns, &layout->columns, layout->kind, layout->arithmetic)) {
        const Region region = {r.rows.first[0], r.rows.end, r.columns.first[0], r.columns.end};
        r.touched =
            ROUND_UP(3 * (ptrdiff_t)source->size.width + MAX(3 * r.columns.taps + WINDOW_BYTES, 3 * OVERRUN), 64);
        if (kernels->prepare) kernels->prepare(&r.columns);
        outcome = source->codec ? source->codec->start(decoders, source, region, kernels) : DONE;
        if (outcome == DONE)
            outcome = layout->down_first ? down_then_across(&r)
                      : r.planes         ? across_then_down(&r, 3)
                                         : across_then_down(&r, 1);
        if (source->codec) outcome = source->codec->finish(decoders, outcome);
    }
    free_filter(&r.rows), free_filter(&r.columns), free(r.planes);
    return outcome;
}
