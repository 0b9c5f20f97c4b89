/* Steps that mix a pixel's channels. */
#include <math.h>

#include "canvas.h"

static const uint8_t *grey_plane(Canvas *canvas, Arithmetic arithmetic) {
    const ptrdiff_t n = canvas->now.height * canvas->now.width;
    uint8_t *grey = reserve(&canvas->workspace->scratch, n);
    if (grey) canvas->kernels->loops->grey(canvas->now.planes, grey, n, arithmetic);
    return grey;
}

int greyscale(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const uint8_t *grey = grey_plane(canvas, arithmetic);
    for (int c = 0; grey && c < 3; c++) memcpy(canvas->now.planes[c], grey, canvas->now.height * canvas->now.width);
    return grey != NULL;
}

int saturation(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const uint8_t *grey = grey_plane(canvas, arithmetic);
    for (int c = 0; grey && c < 3; c++)
        canvas->kernels->loops->blend(canvas->now.planes[c], grey, canvas->now.height * canvas->now.width, amount,
                                      arithmetic);
    return grey != NULL;
}

int hue(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const Loops *loops = canvas->kernels->loops;
    const ptrdiff_t n = canvas->now.height * canvas->now.width;
    if (arithmetic == AS_TENSOR) return loops->turn_hue(canvas->now.planes, n, (float)fmod(amount, 1)), 1;
    loops->to_hsv(canvas->now.planes, n, (int32_t)(fmod(amount, 1) * 255));
    loops->from_hsv(canvas->now.planes, n);
    return 1;
}

int rgb_to_hsv_planes(Canvas *canvas, double amount, Arithmetic arithmetic) {
    canvas->kernels->loops->to_hsv(canvas->now.planes, canvas->now.height * canvas->now.width, 0);
    return 1;
}

int hsv_to_rgb_planes(Canvas *canvas, double amount, Arithmetic arithmetic) {
    canvas->kernels->loops->from_hsv(canvas->now.planes, canvas->now.height * canvas->now.width);
    return 1;
}
