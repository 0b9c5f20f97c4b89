/* Steps that move whole pixels. */
#include "canvas.h"

ptrdiff_t pixel_at(ptrdiff_t at, ptrdiff_t size, int beyond) {
    if (0 <= at && at < size) return at;
    if (beyond != REFLECT && beyond != SYMMETRIC) return beyond == EDGE ? MAX(0, MIN(at, size - 1)) : -1;
    const ptrdiff_t period = beyond == SYMMETRIC ? 2 * size : MAX(2 * size - 2, 1);
    at = (at % period + period) % period;
    return at < size ? at : period - at - (beyond == SYMMETRIC);
}

int crop(Canvas *canvas, const Crop *op) {
    const ptrdiff_t height = op->size.height, width = op->size.width, top = op->top, left = op->left;
    const int beyond = op->beyond;
    const Planes old = canvas->now;
    const ptrdiff_t begin = MAX(0, MIN(-left, width)),
                    end = MAX(begin, MIN(old.width - left, width)); /* within the picture */
    if (!replace_planes(canvas, height, width)) return 0;
    for (int c = 0; c < 3; c++) {
        if (beyond == CONSTANT) memset(canvas->now.planes[c], to_byte(op->colour.levels[c]), height * width);
        for (ptrdiff_t y = 0; y < height; y++) {
            const ptrdiff_t row = pixel_at(top + y, old.height, beyond);
            if (row < 0) continue;
            const uint8_t *from = old.planes[c] + row * old.width;
            uint8_t *to = canvas->now.planes[c] + y * width;
            if (begin < end) memcpy(to + begin, from + (left + begin), end - begin);
            if (beyond == CONSTANT) continue;
            for (ptrdiff_t x = 0; x < begin; x++) to[x] = from[pixel_at(left + x, old.width, beyond)];
            for (ptrdiff_t x = end; x < width; x++) to[x] = from[pixel_at(left + x, old.width, beyond)];
        }
    }
    return 1;
}

int paint(Canvas *canvas, const Paint *op) {
    const Planes *p = &canvas->now;
    const ptrdiff_t left = MAX(op->left, 0), right = MIN(op->left + op->size.width, p->width);
    for (int c = 0; c < 3 && left < right; c++)
        for (ptrdiff_t y = MAX(op->top, 0); y < MIN(op->top + op->size.height, p->height); y++)
            memset(p->planes[c] + y * p->width + left, to_byte(op->colour.levels[c]), right - left);
    return 1;
}

/* In floats, as torch works it out. */
static void nearest_places(int32_t *places, ptrdiff_t count, ptrdiff_t size, float offset) {
    const float scale = (float)size / (float)count;
    for (ptrdiff_t i = 0; i < count; i++) places[i] = (int32_t)MIN((ptrdiff_t)(((float)i + offset) * scale), size - 1);
}

int pick(Canvas *canvas, const Pick *op) {
    const ptrdiff_t height = op->size.height, width = op->size.width;
    const float offset = op->is_centred ? 0.5f : 0;
    int32_t *rows = reserve(&canvas->workspace->scratch, (height + width) * sizeof *rows);
    if (!rows) return 0;
    nearest_places(rows, height, canvas->now.height, offset),
        nearest_places(rows + height, width, canvas->now.width, offset);
    return pick_pixels(canvas, rows, rows + height, op->size, (Colour){{0}});
}

int pick_pixels(Canvas *canvas, const int32_t *rows, const int32_t *columns, Size size, Colour colour) {
    const ptrdiff_t height = size.height, width = size.width;
    const Planes old = canvas->now;
    if (!replace_planes(canvas, height, width)) return 0;
    for (int c = 0; c < 3; c++) {
        const uint8_t fill = to_byte(colour.levels[c]);
        for (ptrdiff_t y = 0; y < height; y++) {
            const uint8_t *from = old.planes[c] + MAX(rows[y], 0) * old.width;
            uint8_t *to = canvas->now.planes[c] + y * width;
            if (rows[y] < 0)
                memset(to, fill, width);
            else
                for (ptrdiff_t x = 0; x < width; x++) to[x] = columns[x] < 0 ? fill : from[columns[x]];
        }
    }
    return 1;
}
