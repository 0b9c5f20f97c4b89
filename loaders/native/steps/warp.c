/* Affine warps. The nearest pixel can hang on the last bit of a position, so each one follows its original's arithmetic. */
#include <math.h>

#include "canvas.h"

/* ---- Nearest ---- */

/* The offset of the pixel at a position, or else of the plane's spare byte, which holds the colour. */
static inline int32_t offset_of(const Planes *p, int32_t x, int32_t y) {
    const uint32_t height = (uint32_t)p->height, width = (uint32_t)p->width;
    return (int32_t)((((uint32_t)x < width) & ((uint32_t)y < height)) ? (uint32_t)y * width + (uint32_t)x : height * width);
}

static inline int32_t pixel_of(double place, ptrdiff_t size) { return 0 <= place && place < (double)size ? (int32_t)place : -1; }

typedef void FindRow(const Planes *source, const double *arguments, ptrdiff_t y, int32_t *offsets, int32_t width);

static int warp_nearest(Canvas *canvas, const double *a, FindRow *find_row) {
    const ptrdiff_t height = (ptrdiff_t)a[0], width = (ptrdiff_t)a[1];
    const Planes old = canvas->now;
    int32_t *offsets = reserve(&canvas->workspace->scratch, width * sizeof *offsets);
    if (!offsets || !replace_planes(canvas, height, width)) return 0;
    for (int c = 0; c < 3; c++) old.planes[c][old.height * old.width] = to_byte(a[9 + c]);
    for (ptrdiff_t y = 0; y < height; y++) {
        find_row(&old, a, y, offsets, (int32_t)width);
        uint8_t *const to[3] = {canvas->now.planes[0] + y * width, canvas->now.planes[1] + y * width, canvas->now.planes[2] + y * width};
        for (ptrdiff_t x = 0; x < width; x++) {
            const int32_t offset = offsets[x];
            UNROLLED for (int c = 0; c < 3; c++) to[c][x] = old.planes[c][offset];
        }
    }
    return 1;
}

/* ---- Bilinear and bicubic ---- */

/* Copy the planes to where `row` can read BORDER pixels past their edges. */
static int add_borders(Canvas *canvas, WarpedRow *row) {
    const Planes *p = &canvas->now;
    const ptrdiff_t pitch = p->width + 2 * BORDER, size = pitch * (p->height + 2 * BORDER);
    uint8_t *to = reserve(&canvas->workspace->rgb, 3 * size);
    if (!to) return 0;
    row->pitch = (int32_t)pitch;
    for (int c = 0; c < 3; c++) {
        row->planes[c] = to + BORDER * pitch + BORDER;
        for (ptrdiff_t y = -BORDER; y < p->height + BORDER; y++, to += pitch) {
            const uint8_t *from = p->planes[c] + MAX(0, MIN(y, p->height - 1)) * p->width;
            memset(to, from[0], BORDER), memcpy(to + BORDER, from, p->width), memset(to + BORDER + p->width, from[p->width - 1], BORDER);
        }
    }
    return 1;
}

static inline int shows(const WarpedRow *row, ptrdiff_t x, const Planes *source, double inset) {
    const double across = position(row->x, (int32_t)x), down = position(row->y, (int32_t)x);
    return inset <= across && across < (double)source->width - inset && inset <= down && down < (double)source->height - inset;
}

/* On a tensor, taps beyond the picture are zero, and the result is then blended with the colour by their share. */
static void blend_edge(const WarpedRow *row, ptrdiff_t x, const Planes *source, const double *a, uint8_t *const to[3]) {
    const double across = position(row->x, (int32_t)x) - 0.5, down = position(row->y, (int32_t)x) - 0.5;
    double sums[3] = {0}, share = 0;
    for (int tap = 0; tap < 4; tap++) {
        const double column = floor(across) + tap % 2, line = floor(down) + tap / 2;
        if (pixel_of(column, source->width) < 0 || pixel_of(line, source->height) < 0) continue;
        const double weight = (1 - fabs(across - column)) * (1 - fabs(down - line));
        share += weight;
        for (int c = 0; c < 3; c++) sums[c] += weight * source->planes[c][(ptrdiff_t)line * source->width + (ptrdiff_t)column];
    }
    for (int c = 0; c < 3; c++) to[c][x] = to_byte(rint(a[12] ? (sums[c] - a[9 + c]) * share + a[9 + c] : sums[c]));
}

/* `m` counts from the top left corners. */
static int warp_smoothly(Canvas *canvas, const double *a, const double m[6], Arithmetic arithmetic) {
    const ptrdiff_t height = (ptrdiff_t)a[0], width = (ptrdiff_t)a[1];
    const int taps = a[2] == BICUBIC ? 4 : 2;
    const double inset = arithmetic == AS_TENSOR ? 0.5 : 0;
    const Planes old = canvas->now;
    WarpedRow row = {.rounding = (float)inset};
    row.columns = m[0] == 1 && m[1] == 0 && m[2] == floor(m[2]) ? 1 : taps;
    row.rows = m[3] == 0 && m[4] == 1 && m[5] == floor(m[5]) ? 1 : taps;
    if (!add_borders(canvas, &row) || !replace_planes(canvas, height, width)) return 0;
    for (int c = 0; c < 3; c++) memset(canvas->now.planes[c], to_byte(a[9 + c]), height * width);
    for (ptrdiff_t y = 0; y < height; y++) {
        uint8_t *const to[3] = {canvas->now.planes[0] + y * width, canvas->now.planes[1] + y * width, canvas->now.planes[2] + y * width};
        row.x = (Course){m[0], m[1] * ((double)y + 0.5), m[2]}, row.y = (Course){m[3], m[4] * ((double)y + 0.5), m[5]};
        /* Positions move one way along a row, so the outputs that show the picture are neighbours. */
        ptrdiff_t begin = 0, end = width;
        for (; begin < end && !shows(&row, begin, &old, inset); begin++)
            if (inset && shows(&row, begin, &old, -inset)) blend_edge(&row, begin, &old, a, to);
        for (; begin < end && !shows(&row, end - 1, &old, inset); end--)
            if (inset && shows(&row, end - 1, &old, -inset)) blend_edge(&row, end - 1, &old, a, to);
        for (; begin < end; begin += MAX_WARPED) {
            row.first = (int32_t)begin;
            canvas->kernels->loops->warp(&row, (uint8_t *const[]){to[0] + begin, to[1] + begin, to[2] + begin}, (int)MIN(end - begin, MAX_WARPED));
        }
    }
    return 1;
}

/* ---- As Pillow ---- */

/* Without rotation or shear, it adds up doubles along each axis. That is its nearest resize, too. */
static int scale_nearest(Canvas *canvas, const double *a) {
    const ptrdiff_t height = (ptrdiff_t)a[0], width = (ptrdiff_t)a[1];
    const double *m = a + 3;
    int32_t *rows = reserve(&canvas->workspace->scratch, (height + width) * sizeof *rows);
    if (!rows) return 0;
    double x = m[2] + m[0] * 0.5, y = m[5] + m[4] * 0.5;
    for (ptrdiff_t i = 0; i < height; i++, y += m[4]) rows[i] = pixel_of(y, canvas->now.height);
    for (ptrdiff_t i = 0; i < width; i++, x += m[0]) rows[height + i] = pixel_of(x, canvas->now.width);
    return pick_pixels(canvas, rows, rows + height, height, width, a + 9);
}

static uint32_t fixed(double value) { return (uint32_t)(int64_t)floor(value * 65536 + 0.5); }

/* Where the positions are small enough, it counts them in 65536ths. */
static void find_fixed(const Planes *given, const double *a, ptrdiff_t y, int32_t *offsets, int32_t width) {
    const Planes source = *given;
    const double *m = a + 3;
    const uint32_t x_step = fixed(m[0]), y_step = fixed(m[3]);
    uint32_t across = fixed(m[2] + m[0] * 0.5 + m[1] * 0.5) + (uint32_t)y * fixed(m[1]);
    uint32_t down = fixed(m[5] + m[3] * 0.5 + m[4] * 0.5) + (uint32_t)y * fixed(m[4]);
    for (int32_t x = 0; x < width; x++, across += x_step, down += y_step) offsets[x] = offset_of(&source, (int32_t)across >> 16, (int32_t)down >> 16);
}

static void find_far(const Planes *source, const double *a, ptrdiff_t y, int32_t *offsets, int32_t width) {
    const double *m = a + 3, line = (double)y + 0.5;
    for (int32_t x = 0; x < width; x++)
        offsets[x] = offset_of(source, pixel_of(m[0] * (x + 0.5) + m[1] * line + m[2], source->width),
                               pixel_of(m[3] * (x + 0.5) + m[4] * line + m[5], source->height));
}

int warp_as_pillow(Canvas *canvas, const double *a) {
    const double *m = a + 3;
    if (a[2] != NEAREST) return warp_smoothly(canvas, a, m, AS_PILLOW);
    if (m[1] == 0 && m[3] == 0) return scale_nearest(canvas, a);
    int is_near = 1;
    for (int corner = 0; corner < 4; corner++) {
        const double x = corner % 2 * a[1], y = corner / 2 * a[0];
        is_near = is_near && fabs(m[0] * x + m[1] * y + m[2]) < 32768 && fabs(m[3] * x + m[4] * y + m[5]) < 32768;
    }
    return warp_nearest(canvas, a, is_near ? find_fixed : find_far);
}

/* ---- As torchvision on a tensor ---- */

/* It makes a grid of floats from -1 to 1, and grid_sample turns that back into pixels. */
static inline int32_t through_grid(float x, float y, const float weights[3], float half, int fuses) {
    const float grid = (float)((double)(x * weights[0]) + (fuses ? (double)y * weights[1] : y * weights[1])) + weights[2];
    const float place = (float)((double)(grid + 1) * half - 0.5), even = 12582912; /* adding 1.5 * 2^23 rounds to even */
    return (int32_t)(MAX(-2.0f, MIN(place, 2.0f * MAX_SIDE)) + even - even);
}

static void find_on_grid(const Planes *given, const double *a, ptrdiff_t y, int32_t *offsets, int32_t width) {
    const Planes source = *given;
    const float halves[2] = {0.5f * (float)source.width, 0.5f * (float)source.height};
    const float line = (float)y + 0.5f * (float)(1 - a[0]), first = 0.5f * (float)(1 - width);
    const int fuses = a[13] != 0;
    float weights[2][3];
    for (int k = 0; k < 6; k++) weights[k / 3][k % 3] = (float)a[3 + k] / halves[k / 3];
    for (int32_t x = 0; x < width; x++)
        offsets[x] = offset_of(&source, through_grid(first + (float)x, line, weights[0], halves[0], fuses),
                               through_grid(first + (float)x, line, weights[1], halves[1], fuses));
}

int warp_as_tensor(Canvas *canvas, const double *a) {
    if (a[2] == NEAREST) return warp_nearest(canvas, a, find_on_grid);
    const double *m = a + 3, x = a[1] / 2, y = a[0] / 2;
    const double from_corners[6] = {m[0], m[1], m[2] - m[0] * x - m[1] * y + (double)canvas->now.width / 2,
                                    m[3], m[4], m[5] - m[3] * x - m[4] * y + (double)canvas->now.height / 2};
    return warp_smoothly(canvas, a, from_corners, AS_TENSOR);
}
