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
    canvas->kernels->loops->turn_hue(canvas->now.planes, canvas->now.height * canvas->now.width, fmod(amount, 1),
                                     arithmetic);
    return 1;
}
