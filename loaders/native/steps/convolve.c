/* torchvision's Gaussian blur: a convolution in float32 with the outer product of two kernels, rounded to levels.
 *
 * One pass for each kernel is many times quicker, and off by less than a thousandth of a level. That matters only to a
 * sum that is about halfway between two levels, so those few are added up again in torch's order.
 */
#include <math.h>

#include "canvas.h"

#define LEAST_SHARE 4e-7f /* of the outermost taps together, which the quick passes leave out */
#define ERROR_FOR_TAP                                                                              \
    1.6e-5f /* in levels, for each tap of either kernel. It is many times what rounding adds up to \
             */

/* The radius that is worth computing, which for the usual kernel of 23 is often half of it. */
static int radius_of(Floats weights, float *margin) {
    int radius = (int)weights.count / 2;
    float dropped = 0;
    for (const float *outer = weights.values; radius && dropped + 2 * *outer <= LEAST_SHARE; radius--)
        dropped += 2 * *outer++;
    *margin += 255 * dropped + (float)(2 * radius + 1) * ERROR_FOR_TAP;
    return radius;
}

static void pad_plane(const uint8_t *plane, ptrdiff_t height, ptrdiff_t width, ptrdiff_t rows, ptrdiff_t columns,
                      uint8_t *to) {
    const int is_wide = width > columns;
    for (ptrdiff_t y = -rows; y < height + rows; y++, to += width + 2 * columns) {
        const uint8_t *from = plane + pixel_at(y, height, REFLECT) * width;
        memcpy(to + columns, from, width);
        for (ptrdiff_t t = 1; t <= columns; t++) {
            const ptrdiff_t inside = is_wide ? t : pixel_at(t, width, REFLECT);
            to[columns - t] = from[inside], to[columns + width - 1 + t] = from[width - 1 - inside];
        }
    }
}

int convolve(Canvas *canvas, const Convolve *op) {
    const Loops *loops = canvas->kernels->loops;
    const Planes *p = &canvas->now;
    const ptrdiff_t width = p->width, rows = op->down.count / 2, columns = op->across.count / 2,
                    pitch = width + 2 * columns;
    float margin = 0;
    const int high = radius_of(op->down, &margin), wide = radius_of(op->across, &margin);
    const ptrdiff_t blocks = ROUND_UP(width, BLUR_BLOCK), spread = ROUND_UP(blocks + 2 * wide, BLUR_BLOCK),
                    depth = 2 * high + 1;
    uint8_t *padded = reserve(&canvas->workspace->padded, (p->height + 2 * rows) * pitch + spread);
    uint8_t *memory =
        reserve(&canvas->workspace->scratch, 64 + ((depth + 1) * blocks + spread) * sizeof(float) + 2 * blocks);
    if (!padded || !memory) return 0;
    float *ring = (float *)(memory + -(uintptr_t)memory % 64), *sums = ring + depth * blocks, *line = sums + blocks;
    uint8_t *levels = (uint8_t *)(line + spread), *doubts = levels + blocks;
    const float *across[2 * MAX_RADIUS + 1],
        *down[2 * (2 * MAX_RADIUS + 1)]; /* the ring twice, so that any rows are neighbours */
    for (int t = 0; t <= 2 * wide; t++) across[t] = line + t;
    for (ptrdiff_t t = 0; t < 2 * depth; t++) down[t] = ring + t % depth * blocks;
    for (int c = 0; c < 3; c++) {
        Doubtful doubtful = {op->down.values, op->across.values, op->down.count, op->across.count, pitch};
        pad_plane(p->planes[c], p->height, width, rows, columns, padded);
        for (ptrdiff_t y = -2 * high, oldest = 0; y < p->height; y++) {
            loops->to_floats(padded + (y + rows + high) * pitch + columns - wide, line, spread);
            loops->blur(across + wide, op->across.values + columns, wide, ring + oldest * blocks, blocks);
            oldest = oldest + 1 < depth ? oldest + 1 : 0;
            if (y < 0) continue;
            loops->blur(down + oldest + high, op->down.values + rows, high, sums, blocks);
            loops->round_sums(sums, margin, levels, doubts, blocks);
            uint8_t *to = memcpy(p->planes[c] + y * width, levels, width);
            for (const uint8_t *at = doubts; (at = memchr(at, 1, doubts + width - at)); at++) {
                doubtful.corners[doubtful.count] = padded + y * pitch + (at - doubts),
                doubtful.outputs[doubtful.count] = to + (at - doubts);
                if (++doubtful.count == MAX_DOUBTFUL) loops->blur_in_order(&doubtful), doubtful.count = 0;
            }
        }
        if (doubtful.count) loops->blur_in_order(&doubtful);
    }
    return 1;
}
