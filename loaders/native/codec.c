#include "jpeg/decoder.h"
#include "png/decoder.h"

int make_decoders(Decoders *d) {
    *d = (Decoders){new_jpeg_decoder(), new_png_decoder()};
    return d->jpeg && d->png;
}

void free_decoders(Decoders *d) { free_jpeg_decoder(d->jpeg), free_png_decoder(d->png); }

Outcome decode_picture(Decoders *d, const Source *source, uint8_t *pixels, const Kernels *kernels) {
    const ptrdiff_t height = source->size.height, width = source->size.width;
    uint8_t *spare = malloc(3 * (width + OVERRUN));
    if (!spare) return NO_MEMORY;
    Outcome outcome = source->codec->start(d, source, (Region){0, height, 0, width}, kernels);
    for (ptrdiff_t y = 0; outcome == DONE && y < height; y++) {
        const int in_place = pixels && (height - 1 - y) * width >= OVERRUN;
        if (!source->codec->row(d, y, in_place ? pixels + 3 * y * width : spare))
            outcome = IRREGULAR;
        else if (pixels && !in_place)
            memcpy(pixels + 3 * y * width, spare, 3 * width);
    }
    free(spare);
    return source->codec->finish(d, outcome);
}
