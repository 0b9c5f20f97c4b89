/* Fill a rectangle of the finished output with a colour, or with noise around one. */
#include "canvas.h"

#define PAIRS 128

void erase(const Output *out, const double *a, const Kernels *kernels) {
    const Region r = within(a, out->height, out->width);
    const uint32_t seed = (uint32_t)(int64_t)a[4];
    const ptrdiff_t step = out->strides[2];
    float noise[2 * PAIRS] = {0};
    uint32_t drawn = 0;
    for (int c = 0; c < 3; c++) {
        const float mean = (float)a[5 + c], deviation = (float)a[8 + c];
        for (ptrdiff_t y = r.top; y < r.bottom; y++)
            for (ptrdiff_t x = r.left; x < r.right; x += 2 * PAIRS) {
                const int n = (int)MIN(r.right - x, 2 * PAIRS), pairs = ROUND_UP(DIVIDE_UP(n, 2), 16);
                char *to = out->values + c * out->strides[0] + y * out->strides[1] + x * step;
                if (deviation) kernels->loops->normals(seed, drawn, noise, pairs), drawn += pairs;
                for (int i = 0; i < n; i++) *(float *)(to + i * step) = mean + deviation * noise[i];
            }
    }
}
