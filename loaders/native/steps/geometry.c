/* Steps that move whole pixels. */
#include "canvas.h"

ptrdiff_t pixel_at(ptrdiff_t at, ptrdiff_t size, int beyond) {
    if (0 <= at && at < size) return at;
    if (beyond != REFLECT && beyond != SYMMETRIC) return beyond == EDGE ? MAX(0, MIN(at, size - 1)) : -1;
    const ptrdiff_t period = beyond == SYMMETRIC ? 2 * size : MAX(2 * size - 2, 1);
    at = (at % period + period) % period;
    return at < size ? at : period - at - (beyond == SYMMETRIC);
}

int crop(Canvas *canvas, const double *a) {
    const ptrdiff_t height = (ptrdiff_t)a[0], width = (ptrdiff_t)a[1], top = (ptrdiff_t)a[2], left = (ptrdiff_t)a[3];
    const int beyond = to_byte(a[4]);
    const Planes old = canvas->now;
    const ptrdiff_t begin = MAX(0, MIN(-left, width)), end = MAX(begin, MIN(old.width - left, width)); /* within the picture */
    if (!replace_planes(canvas, height, width)) return 0;
    for (int c = 0; c < 3; c++) {
        if (pixel_at(-1, 1, beyond) < 0) memset(canvas->now.planes[c], to_byte(a[5 + c]), height * width);
        for (ptrdiff_t y = 0; y < height; y++) {
            const ptrdiff_t row = pixel_at(top + y, old.height, beyond);
            if (row < 0) continue;
            const uint8_t *from = old.planes[c] + row * old.width;
            uint8_t *to = canvas->now.planes[c] + y * width;
            if (begin < end) memcpy(to + begin, from + (left + begin), end - begin);
            if (pixel_at(-1, 1, beyond) < 0) continue;
            for (ptrdiff_t x = 0; x < begin; x++) to[x] = from[pixel_at(left + x, old.width, beyond)];
            for (ptrdiff_t x = end; x < width; x++) to[x] = from[pixel_at(left + x, old.width, beyond)];
        }
    }
    return 1;
}

int flip_columns(Canvas *canvas, const double *unused) {
    const Planes old = canvas->now;
    if (!replace_planes(canvas, old.height, old.width)) return 0;
    for (int c = 0; c < 3; c++)
        for (ptrdiff_t at = 0; at < old.height * old.width; at += old.width)
            canvas->kernels->loops->reverse(old.planes[c] + at, canvas->now.planes[c] + at, old.width);
    return 1;
}

int flip_rows(Canvas *canvas, const double *unused) {
    const Planes old = canvas->now;
    if (!replace_planes(canvas, old.height, old.width)) return 0;
    for (int c = 0; c < 3; c++)
        for (ptrdiff_t y = 0; y < old.height; y++)
            memcpy(canvas->now.planes[c] + y * old.width, old.planes[c] + (old.height - 1 - y) * old.width, old.width);
    return 1;
}

int paint(Canvas *canvas, const double *a) {
    const Planes *p = &canvas->now;
    const Region r = within(a, p->height, p->width);
    for (int c = 0; c < 3; c++)
        for (ptrdiff_t y = r.top; y < r.bottom; y++) memset(p->planes[c] + y * p->width + r.left, to_byte(a[4 + c]), r.right - r.left);
    return 1;
}

/* In floats, as torch works it out. */
static void nearest_places(int32_t *places, ptrdiff_t count, ptrdiff_t size, float offset) {
    const float scale = (float)size / (float)count;
    for (ptrdiff_t i = 0; i < count; i++) places[i] = (int32_t)MIN((ptrdiff_t)(((float)i + offset) * scale), size - 1);
}

int pick(Canvas *canvas, const double *a) {
    const ptrdiff_t height = (ptrdiff_t)a[0], width = (ptrdiff_t)a[1];
    int32_t *rows = reserve(&canvas->workspace->scratch, (height + width) * sizeof *rows);
    if (!rows) return 0;
    nearest_places(rows, height, canvas->now.height, a[2] ? 0.5f : 0), nearest_places(rows + height, width, canvas->now.width, a[2] ? 0.5f : 0);
    return pick_pixels(canvas, rows, rows + height, height, width, (const double[3]){0});
}

int pick_pixels(Canvas *canvas, const int32_t *rows, const int32_t *columns, ptrdiff_t height, ptrdiff_t width, const double *colour) {
    const Planes old = canvas->now;
    if (!replace_planes(canvas, height, width)) return 0;
    for (int c = 0; c < 3; c++) {
        const uint8_t fill = to_byte(colour[c]);
        for (ptrdiff_t y = 0; y < height; y++) {
            const uint8_t *from = old.planes[c] + MAX(rows[y], 0) * old.width;
            uint8_t *to = canvas->now.planes[c] + y * width;
            if (rows[y] < 0) memset(to, fill, width);
            else for (ptrdiff_t x = 0; x < width; x++) to[x] = columns[x] < 0 ? fill : from[columns[x]];
        }
    }
    return 1;
}
