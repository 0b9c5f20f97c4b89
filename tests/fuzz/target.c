/* One check of one file, for libFuzzer and for replay.c. It aborts unless:
 *
 * - every instruction set accepts or declines the file alike, and gives the same bytes;
 * - with WITH_TURBO, libjpeg-turbo decodes whatever we accept, with no warning and to those bytes;
 * - decoding a part into the resize gives what resizing the whole picture gives;
 * - the decoder is left ready for the next file.
 */
#include <stdio.h>

#include "kernels.h"
#ifdef WITH_TURBO
#include <turbojpeg.h>
#endif

#define MOST_PIXELS (1 << 20) /* larger pictures only slow the search */
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

uint64_t checksum; /* of all that was decoded, for comparing machines */
size_t accepted;

static uint64_t mix(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3;
    return hash;
}

static ptrdiff_t below(uint64_t *state, ptrdiff_t limit) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (ptrdiff_t)((*state >> 33) % (uint64_t)limit);
}

static Span some_span(uint64_t *state, ptrdiff_t inputs, ptrdiff_t outputs) {
    const ptrdiff_t start = below(state, 8 * inputs), stop = start + 1 + below(state, 8 * inputs - start);
    const ptrdiff_t resized = 1 + below(state, 60), offset = 1 - resized + below(state, outputs + resized - 1);
    return (Span){start / 8.0, stop / 8.0, resized, offset};
}

static void compare_with_turbo(const uint8_t *file, size_t size, const Header *h, int factor, const uint8_t *pixels) {
#ifdef WITH_TURBO
    if (factor > 1 && MAX(h->height, h->width) < 8) return; /* it is told a size, which then leaves the scale open */
    const int height = DIVIDE_UP(h->height, factor), width = DIVIDE_UP(h->width, factor);
    if (factor > 1 && height == DIVIDE_UP(h->height * (8 / factor + 1), 8) && width == DIVIDE_UP(h->width * (8 / factor + 1), 8)) return;
    uint8_t *theirs = malloc(3 * height * width);
    tjhandle turbo = tjInitDecompress();
    CHECK(tjDecompress2(turbo, file, size, theirs, width, 0, height, TJPF_RGB, TJFLAG_STOPONWARNING) == 0);
    CHECK(!memcmp(pixels, theirs, 3 * height * width));
    tjDestroy(turbo), free(theirs);
#endif
}

int LLVMFuzzerTestOneInput(const uint8_t *file, size_t size) {
    Header h;
    if (!read_header(&h, file, size) || (size_t)h.height * h.width > MOST_PIXELS) return 0;
    uint64_t state = mix(0, file, size); /* the file chooses the scale and the layout too */
    const int factor = 1 << MAX(0, (int)(state >> 40 & 7) - 4);
    const ptrdiff_t height = DIVIDE_UP(h.height, factor), width = DIVIDE_UP(h.width, factor);
    const ptrdiff_t high = 1 + below(&state, 40), wide = 1 + below(&state, 40), value = below(&state, 2) ? 4 : 1;
    const size_t bytes = 3 * height * width, out_bytes = 3 * high * wide * value;
    Layout layout = {.kind = (int)below(&state, 3), .padding = 114};
    layout.rows = some_span(&state, height, high), layout.columns = some_span(&state, width, wide);
    uint8_t *first = malloc(bytes), *pixels = malloc(bytes);
    char *expected = malloc(out_bytes), *found = malloc(out_bytes);
    const int mirrored = (int)below(&state, 2);
    Output out = {NULL, high, wide, {high * wide * value, wide * value, mirrored ? -value : value}, (int)value, NULL, {1, 2, 3}, {4, 5, 6}};
    const ptrdiff_t start = mirrored * (wide - 1) * value;

    Decoder *decoder = new_decoder(); /* a new one's buffers have exactly the size that it asks for */
    const Outcome outcome = decode_picture(decoder, &h, factor, first, &PORTABLE);
    if (outcome == DONE) {
        compare_with_turbo(file, size, &h, factor, first);
        out.values = expected + start;
        CHECK(layout_fits(&layout, height, width, &out) && resize_pixels(first, height, width, &layout, &out, &PORTABLE) == DONE);
        checksum = mix(mix(checksum, first, bytes), expected, out_bytes), accepted++;
    }
    out.values = found + start;
    for (const Kernels *const *each = ALL_KERNELS; *each; each++) {
        if (!(*each)->runs_here()) continue;
        if (*each != &PORTABLE) {
            CHECK(decode_picture(decoder, &h, factor, pixels, *each) == outcome);
            CHECK(outcome != DONE || !memcmp(pixels, first, bytes));
        }
        /* A part may be accepted where the whole is not, if the values that are too large lie outside it. */
        const Outcome part = resize_jpeg(decoder, &h, factor, &layout, &out, *each);
        CHECK(outcome != DONE || (part == DONE && !memcmp(found, expected, out_bytes)));
    }
    static const Entropy unused;
    CHECK(!memcmp(((const Entropy *)decoder)->coefficients, unused.coefficients, sizeof unused.coefficients));
    free_decoder(decoder), free(first), free(pixels), free(expected), free(found);
    return 0;
}
