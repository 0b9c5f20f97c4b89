/* Steps that mix neighbouring pixels. */
#include <math.h>

#include "canvas.h"

#define LEAST_WEIGHT 4e-6 /* beside the centre's 1. Taps with less move no pixel by a thousandth of a level */

int sharpness(Canvas *canvas, const double *a) {
    const Planes *p = &canvas->now;
    const ptrdiff_t width = p->width, inner = (p->height - 2) * width - 2; /* from the first pixel with all its neighbours to the last */
    if (p->height < 3 || width < 3) return 1;
    uint8_t *smoothed = reserve(&canvas->workspace->scratch, inner);
    if (!smoothed) return 0;
    for (int c = 0; c < 3; c++) {
        uint8_t *first = p->planes[c] + width + 1;
        canvas->kernels->loops->smooth(first, width, smoothed, inner);
        for (ptrdiff_t at = width - 2; at < inner; at += width) memcpy(smoothed + at, first + at, 2); /* the edges stay */
        if (a[1]) canvas->kernels->loops->blend_back(first, smoothed, inner, a[0]);
        else canvas->kernels->loops->blend(first, smoothed, inner, a[0], AS_PILLOW);
    }
    return 1;
}

/* Returns the radius that is worth computing, which for the usual kernel of 23 is often a third of it. */
static int bell(float weights[MAX_RADIUS + 1], double sigma, double most) {
    double heights[MAX_RADIUS + 1] = {1}, total = 1;
    int radius = 0;
    while (radius < MIN(most, MAX_RADIUS) && sigma > 0.01) {
        const double height = exp(-0.5 * pow((radius + 1) / sigma, 2));
        if (height < LEAST_WEIGHT) break;
        heights[++radius] = height, total += 2 * height;
    }
    for (int t = 0; t <= radius; t++) weights[t] = (float)(heights[t] / total);
    return radius;
}

int gaussian_blur(Canvas *canvas, const double *a) {
    const Planes old = canvas->now;
    const Loops *loops = canvas->kernels->loops;
    const ptrdiff_t width = old.width;
    float vertical[MAX_RADIUS + 1], horizontal[MAX_RADIUS + 1];
    const int high = bell(vertical, a[0], a[1]), wide = bell(horizontal, a[0], a[2]);
    if (!high && !wide) return 1;
    const uint8_t *rows[2 * MAX_RADIUS + 1];
    float *sums = reserve(&canvas->workspace->scratch, 2 * (width + wide) * sizeof *sums);
    if (!sums || !replace_planes(canvas, old.height, width)) return 0;
    float *line = sums + width + wide;
    for (int c = 0; c < 3; c++)
        for (ptrdiff_t y = 0; y < old.height; y++) {
            for (int t = -high; t <= high; t++) rows[high + t] = old.planes[c] + pixel_at(y + t, old.height, REFLECT) * width;
            loops->blur_down(rows + high, vertical, high, line, width);
            for (int t = 1; t <= wide; t++) line[-t] = line[pixel_at(-t, width, REFLECT)], line[width - 1 + t] = line[pixel_at(width - 1 + t, width, REFLECT)];
            loops->blur_across(line, horizontal, wide, sums, canvas->now.planes[c] + y * width, width);
        }
    return 1;
}

/* The radius of a box whose variance is a third of sigma's, with its outermost taps weighed by the fraction.
 * From Gwosdek and others, "Theoretical foundations of Gaussian convolution by extended box filtering" (2011). */
static float box_radius(float sigma) {
    const float variance = sigma * sigma / 3, whole = floorf((sqrtf(12 * variance + 1) - 1) / 2);
    return whole + (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) * (whole + 1)));
}

int box_blur(Canvas *canvas, const double *a) {
    const ptrdiff_t height = canvas->now.height, width = canvas->now.width;
    const float radius = box_radius((float)MAX(0, MIN(a[0], MAX_RADIUS - 2)));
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
                memset(line, row[0], reach), memcpy(line + reach, row, width), memset(line + reach + width, row[width - 1], reach);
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
