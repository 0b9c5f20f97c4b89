/* Affine warps. The nearest pixel can hang on the last bit of a position, so each one follows its original's
 * arithmetic. */
#include <math.h>

#include "canvas.h"

/* ---- Nearest ---- */

/* The offset of the pixel at a position, or else of the plane's spare byte, which holds the colour. */
static inline int32_t offset_of(const Planes *p, int32_t x, int32_t y) {
    const uint32_t height = (uint32_t)p->height, width = (uint32_t)p->width;
    return (int32_t)((((uint32_t)x < width) & ((uint32_t)y < height)) ? (uint32_t)y * width + (uint32_t)x
                                                                      : height * width);
}

static inline int32_t pixel_of(double place, ptrdiff_t size) {
    return 0 <= place && place < (double)size ? (int32_t)place : -1;
}

typedef void FindRow(const Planes *source, const Warp *, ptrdiff_t y, int32_t *offsets, int32_t width);

static int warp_nearest(Canvas *canvas, const Warp *op, FindRow *find_row) {
    const ptrdiff_t height = op->size.height, width = op->size.width;
    const Planes old = canvas->now;
    int32_t *offsets = reserve(&canvas->workspace->scratch, width * sizeof *offsets);
    if (!offsets || !replace_planes(canvas, height, width)) return 0;
    for (int c = 0; c < 3; c++) old.planes[c][old.height * old.width] = to_byte(op->colour.levels[c]);
    for (ptrdiff_t y = 0; y < height; y++) {
        find_row(&old, op, y, offsets, (int32_t)width);
        uint8_t *const to[3] = {canvas->now.planes[0] + y * width, canvas->now.planes[1] + y * width,
                                canvas->now.planes[2] + y * width};
        for (ptrdiff_t x = 0; x < width; x++) {
            const int32_t offset = offsets[x];
            UNROLLED for (int c = 0; c < 3; c++)
                to[c][x] = old.planes[c][offset];
        }
    }
    return 1;
}

/* ---- Bilinear and bicubic ---- */

/* Copy the planes to where `row` can read BORDER pixels past their edges. */
static int add_borders(Canvas *canvas, WarpedRow *row) {
    const Planes *p = &canvas->now;
    const ptrdiff_t pitch = p->width + 2 * BORDER, size = pitch * (p->height + 2 * BORDER);
    uint8_t *to = reserve(&canvas->workspace->padded, 3 * size);
    if (!to) return 0;
    row->pitch = (int32_t)pitch;
    for (int c = 0; c < 3; c++) {
        row->planes[c] = to + BORDER * pitch + BORDER;
        for (ptrdiff_t y = -BORDER; y < p->height + BORDER; y++, to += pitch) {
            const uint8_t *from = p->planes[c] + MAX(0, MIN(y, p->height - 1)) * p->width;
            memset(to, from[0], BORDER), memcpy(to + BORDER, from, p->width),
                memset(to + BORDER + p->width, from[p->width - 1], BORDER);
        }
    }
    return 1;
}

static inline int shows(const WarpedRow *row, ptrdiff_t x, const Planes *source) {
    const double across = position(row->x, (int32_t)x), down = position(row->y, (int32_t)x);
    return 0 <= across && across < (double)source->width && 0 <= down && down < (double)source->height;
}

static int warp_smoothly(Canvas *canvas, const Warp *op) {
    const ptrdiff_t height = op->size.height, width = op->size.width;
    const double *m = op->matrix;
    const int taps = op->filter == BICUBIC ? 4 : 2;
    const Planes old = canvas->now;
    WarpedRow row = {0};
    row.columns = m[0] == 1 && m[1] == 0 && m[2] == floor(m[2]) ? 1 : taps;
    row.rows = m[3] == 0 && m[4] == 1 && m[5] == floor(m[5]) ? 1 : taps;
    if (!add_borders(canvas, &row) || !replace_planes(canvas, height, width)) return 0;
    for (int c = 0; c < 3; c++) memset(canvas->now.planes[c], to_byte(op->colour.levels[c]), height * width);
    for (ptrdiff_t y = 0; y < height; y++) {
        uint8_t *const to[3] = {canvas->now.planes[0] + y * width, canvas->now.planes[1] + y * width,
                                canvas->now.planes[2] + y * width};
        row.x = (Course){m[0], m[1] * ((double)y + 0.5), m[2]}, row.y = (Course){m[3], m[4] * ((double)y + 0.5), m[5]};
        /* Positions move one way along a row, so the outputs that show the picture are neighbours. */
        ptrdiff_t begin = 0, end = width;
        while (begin < end && !shows(&row, begin, &old)) begin++;
        while (begin < end && !shows(&row, end - 1, &old)) end--;
        for (; begin < end; begin += MAX_WARPED) {
            row.first = (int32_t)begin;
            canvas->kernels->loops->warp(&row, (uint8_t *const[]){to[0] + begin, to[1] + begin, to[2] + begin},
                                         (int)MIN(end - begin, MAX_WARPED));
        }
    }
    return 1;
}

/* ---- As Pillow ---- */

/* Without rotation or shear, it adds up doubles along each axis. That is its nearest resize, too. */
static int scale_nearest(Canvas *canvas, const Warp *op) {
    const ptrdiff_t height = op->size.height, width = op->size.width;
    const double *m = op->matrix;
    int32_t *rows = reserve(&canvas->workspace->scratch, (height + width) * sizeof *rows);
    if (!rows) return 0;
    double x = m[2] + m[0] * 0.5, y = m[5] + m[4] * 0.5;
    for (ptrdiff_t i = 0; i < height; i++, y += m[4]) rows[i] = pixel_of(y, canvas->now.height);
    for (ptrdiff_t i = 0; i < width; i++, x += m[0]) rows[height + i] = pixel_of(x, canvas->now.width);
    return pick_pixels(canvas, rows, rows + height, op->size, op->colour);
}

static uint32_t fixed(double value) { return (uint32_t)(int64_t)floor(value * 65536 + 0.5); }

/* Where the positions are small enough, it counts them in 65536ths. */
static void find_fixed(const Planes *given, const Warp *op, ptrdiff_t y, int32_t *offsets, int32_t width) {
    const Planes source = *given;
    const double *m = op->matrix;
    const uint32_t x_step = fixed(m[0]), y_step = fixed(m[3]);
    uint32_t across = fixed(m[2] + m[0] * 0.5 + m[1] * 0.5) + (uint32_t)y * fixed(m[1]);
    uint32_t down = fixed(m[5] + m[3] * 0.5 + m[4] * 0.5) + (uint32_t)y * fixed(m[4]);
    for (int32_t x = 0; x < width; x++, across += x_step, down += y_step)
        offsets[x] = offset_of(&source, (int32_t)across >> 16, (int32_t)down >> 16);
}

static void find_far(const Planes *source, const Warp *op, ptrdiff_t y, int32_t *offsets, int32_t width) {
    const double *m = op->matrix, line = (double)y + 0.5;
    for (int32_t x = 0; x < width; x++)
        offsets[x] = offset_of(source, pixel_of(m[0] * (x + 0.5) + m[1] * line + m[2], source->width),
                               pixel_of(m[3] * (x + 0.5) + m[4] * line + m[5], source->height));
}

static int warp_as_pillow(Canvas *canvas, const Warp *op) {
    const double *m = op->matrix;
    if (op->filter != NEAREST) return warp_smoothly(canvas, op);
    if (m[1] == 0 && m[3] == 0) return scale_nearest(canvas, op);
    int is_near = 1;
    for (int corner = 0; corner < 4; corner++) {
        const double x = corner % 2 * op->size.width, y = corner / 2 * op->size.height;
        is_near = is_near && fabs(m[0] * x + m[1] * y + m[2]) < 32768 && fabs(m[3] * x + m[4] * y + m[5]) < 32768;
    }
    return warp_nearest(canvas, op, is_near ? find_fixed : find_far);
}

/* ---- As torchvision on a tensor ---- */

/* It makes a grid of floats from -1 to 1, and grid_sample turns that back into pixels. */
typedef struct {
    float weights[2][3], halves[2], first, line;
    int fuses;
} GridRow;

static GridRow grid_row(const Planes *source, const Warp *op, ptrdiff_t y) {
    GridRow row = {.halves = {0.5f * (float)source->width, 0.5f * (float)source->height}, .fuses = op->fuses};
    row.first = 0.5f * (float)(1 - op->size.width), row.line = (float)y + 0.5f * (float)(1 - op->size.height);
    for (int k = 0; k < 6; k++) row.weights[k / 3][k % 3] = (float)op->matrix[k] / row.halves[k / 3];
    return row;
}

static inline float place_on(const GridRow *row, int axis, int32_t x) {
    const float *weights = row->weights[axis], from_x = (row->first + (float)x) * weights[0];
    const float grid =
        (float)((double)from_x + (row->fuses ? (double)row->line * weights[1] : row->line * weights[1])) + weights[2];
    const float place = (float)((double)(grid + 1) * row->halves[axis] - 0.5);
    return MAX(-2.0f, MIN(place, 2.0f * MAX_SIDE));
}

static inline int32_t nearest_whole(float place) {
    const float even = 12582912; /* adding 1.5 * 2^23 rounds to even */
    return (int32_t)(place + even - even);
}

static void find_on_grid(const Planes *given, const Warp *op, ptrdiff_t y, int32_t *offsets, int32_t width) {
    const Planes source = *given;
    const GridRow row = grid_row(&source, op, y);
    for (int32_t x = 0; x < width; x++)
        offsets[x] = offset_of(&source, nearest_whole(place_on(&row, 0, x)), nearest_whole(place_on(&row, 1, x)));
}

/* With fused multiply-adds, whose products are exact in a double. */
static inline float weighted_sum(const float values[4], const float weights[4]) {
    float sum = values[0] * weights[0];
    UNROLLED for (int k = 1; k < 4; k++)
        sum = (float)(sum + (double)values[k] * weights[k]);
    return sum;
}

/* Taps beyond the picture are zero, and the result may then be blended with the colour by their share. */
static int warp_on_grid(Canvas *canvas, const Warp *op) {
    const Planes old = canvas->now;
    if (!replace_planes(canvas, op->size.height, op->size.width)) return 0;
    const int32_t beyond = (int32_t)(old.height * old.width);
    for (int c = 0; c < 3; c++) old.planes[c][beyond] = 0;
    for (ptrdiff_t y = 0, at = 0; y < op->size.height; y++) {
        const GridRow row = grid_row(&old, op, y);
        for (int32_t x = 0; x < op->size.width; x++, at++) {
            const float across = place_on(&row, 0, x), down = place_on(&row, 1, x);
            const int32_t left = (int32_t)across - ((float)(int32_t)across > across),
                          top = (int32_t)down - ((float)(int32_t)down > down);
            const float east = across - (float)left, south = down - (float)top;
            const float weights[4] = {(1 - south) * (1 - east), (1 - south) * east, south * (1 - east), south * east};
            int32_t offsets[4];
            float values[4];
            UNROLLED for (int k = 0; k < 4; k++)
                offsets[k] = offset_of(&old, left + k % 2, top + k / 2), values[k] = offsets[k] != beyond;
            const float share = weighted_sum(values, weights);
            UNROLLED for (int c = 0; c < 3; c++) {
                UNROLLED for (int k = 0; k < 4; k++)
                    values[k] = old.planes[c][offsets[k]];
                const float sum = weighted_sum(values, weights), fill = to_byte(op->colour.levels[c]);
                canvas->now.planes[c][at] =
                    (uint8_t)nearest_whole(op->blends_edges ? (sum - fill) * share + fill : sum);
            }
        }
    }
    return 1;
}

int warp(Canvas *canvas, const Warp *op) {
    if (op->arithmetic == AS_PILLOW) return warp_as_pillow(canvas, op);
    return op->filter == NEAREST ? warp_nearest(canvas, op, find_on_grid) : warp_on_grid(canvas, op);
}
