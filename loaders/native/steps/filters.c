/* Steps that mix neighbouring pixels. */
#include <math.h>

#include "canvas.h"

int sharpness(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const Planes *p = &canvas->now;
    const ptrdiff_t width = p->width,
                    inner = (p->height - 2) * width - 2; /* from the first pixel with all its neighbours to the last */
    if (p->height < 3 || width < 3) return 1;
    uint8_t *smoothed = reserve(&canvas->workspace->scratch, inner);
    if (!smoothed) return 0;
    for (int c = 0; c < 3; c++) {
        uint8_t *first = p->planes[c] + width + 1;
        canvas->kernels->loops->smooth(first, width, smoothed, inner);
        for (ptrdiff_t at = width - 2; at < inner; at += width)
            memcpy(smoothed + at, first + at, 2); /* the edges stay */
        if (arithmetic == AS_TENSOR)
            canvas->kernels->loops->blend_back(first, smoothed, inner, amount);
        else
            canvas->kernels->loops->blend(first, smoothed, inner, amount, AS_PILLOW);
    }
    return 1;
}

/* The radius of a box whose variance is a third of sigma's, with its outermost taps weighed by the fraction.
 * From Gwosdek and others, "Theoretical foundations of Gaussian convolution by extended box filtering" (2011). */
static float box_radius(float sigma) {
    const float variance = sigma * sigma / 3, whole = floorf((sqrtf(12 * variance + 1) - 1) / 2);
    return whole +
           (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) * (whole + 1)));
}

int box_blur(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const ptrdiff_t height = canvas->now.height, width = canvas->now.width;
    const float radius = box_radius((float)MAX(0, MIN(amount, MAX_RADIUS - 2)));
    const int reach = (int)radius + 1, count = 2 * reach + 1;
    const uint32_t inner = (uint32_t)((1 << 24) / (2 * radius + 1)), outer = ((1u << 24) - (count - 2) * inner) / 2;
    const uint8_t *taps[2 * MAX_RADIUS + 1];
    uint32_t *sums = reserve(&canvas->workspace->scratch, width * sizeof *sums + width + 2 * reach);
    if (!sums) return 0;
    uint8_t *line = (uint8_t *)(sums + width);
    for (int t = 0; t < count; t++) taps[t] = line + t;
    for (int c = 0; c < 3; c++)
        for (uint8_t *row = canvas->now.planes[c], *end = row + height * width; row < end; row += width)
            for (int pass = 0; pass < 3; pass++) {
                memset(line, row[0], reach), memcpy(line + reach, row, width),
                    memset(line + reach + width, row[width - 1], reach);
                canvas->kernels->loops->box(taps, count, inner, outer, sums, row, width);
            }
    for (int pass = 0; pass < 3; pass++) {
        const Planes old = canvas->now;
        if (!replace_planes(canvas, height, width)) return 0;
        for (int c = 0; c < 3; c++)
            for (ptrdiff_t y = 0; y < height; y++) {
                for (int t = 0; t < count; t++) taps[t] = old.planes[c] + pixel_at(y + t - reach, height, EDGE) * width;
                canvas->kernels->loops->box(taps, count, inner, outer, sums, canvas->now.planes[c] + y * width, width);
            }
    }
    return 1;
}
