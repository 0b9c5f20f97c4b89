/* One check of one file, for libFuzzer and for replay.c. A file that is no JPEG describes a PNG. It aborts unless:
 *
 * - every instruction set accepts or declines the file alike, and gives the same bytes;
 * - with WITH_REFERENCES, libjpeg-turbo or libpng decodes whatever we accept, with no warning and to those bytes;
 * - libjpeg-turbo gives a picture for any file that we say cannot fail;
 * - a program of operations, which the file chooses, gives the same from the file as from its decoded pixels;
 * - the decoder is left ready for the next file.
 */
#include <stdio.h>

#include "check.h"
#include "steps/program.h"

#define MOST_PIXELS (1 << 20) /* larger pictures only slow the search */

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

static int32_t some_place(uint64_t *state) {
    return (int32_t)(below(state, 16) ? below(state, 120) - 50 : below(state, MAX_NUMBER) - MAX_NUMBER / 2);
}
static double some_number(uint64_t *state) {
    return below(state, 4) ? some_place(state) / 32.0 : (double)below(state, 2);
}
static Size some_size(uint64_t *state) {
    const int32_t height = 1 + (int32_t)below(state, 70);
    return (Size){height, 1 + (int32_t)below(state, 70)};
}

/* `size` is that of the picture, before and afterwards. */
static Operation some_operation(uint64_t *state, Size *size) {
    static const float weights[] = {0.05f, 0.25f, 0.4f, 0.25f, 0.05f};
    static const uint8_t tables[3 * 256] = {[0] = 9, [128] = 255, [256 + 255] = 1, [512 + 100] = 77};
    const OperationKind kind = (OperationKind)below(state, CONVOLVE + 4);
    const int32_t choice = (int32_t)below(state, 780), flag = (int32_t)below(state, 2), top = some_place(state),
                  left = some_place(state);
    const Size other = some_size(state), part = {MIN(other.height, size->height), MIN(other.width, size->width)};
    Operation op = {kind > CONVOLVE ? ADJUST : kind};
    switch (op.kind) {
    case CROP:
        op.as.crop = (Crop){other, top, left, choice % 4, {{1, 2, 3}}};
        if (flag)
            op.as.crop =
                (Crop){part, abs(top) % (size->height - part.height + 1), abs(left) % (size->width - part.width + 1)};
        break;
    case RESIZE: op.as.resize = (Resize){other, LANCZOS + choice % 5, choice % 3, flag}; break;
    case PICK: op.as.pick = (Pick){other, flag}; break;
    case WARP:
        op.as.warp = (Warp){
            other,   choice % 3 ? BILINEAR + (choice % 3 == 2 && !flag) : NEAREST, flag, {0}, {{4, 5, 6}}, top & 1,
            left & 1};
        for (int k = 0; k < 6; k++) op.as.warp.matrix[k] = some_number(state);
        break;
    case FLIP: op.as.flip.is_vertical = flag; break;
    case TRANSPOSE: *size = (Size){size->width, size->height}; break;
    case PAINT: op.as.paint = (Paint){top, left, other, {{7, 8, 9}}}; break;
    case ADJUST: op.as.adjust = (Adjust){choice % (BOX_BLUR + 1), some_number(state), flag}; break;
    case LOOK_UP: op.as.look_up.tables = tables; break;
    case CONVOLVE: op.as.convolve = (Convolve){{weights, 5}, {weights + 2 * flag, 5 - 4 * flag}}; break;
    }
    if (op.kind < FLIP) *size = op.as.size;
    return op;
}

/* `file` is a JPEG's, and NULL for a PNG. */
static void check_source(const Source from_file, uint64_t state, const uint8_t *file, size_t size) {
    const Size whole = from_file.whole, reduced = from_file.size;
    const int factor = from_file.factor;
    Size result = some_size(&state);
    Operation operations[5] = {{RESIZE, {.resize = {result, BILINEAR}}}}; /* which keeps the others quick */
    const Program program = {operations, 1 + below(&state, 5)};
    ptrdiff_t at = 1;
    if (program.count > 1 && below(&state, 2)) { /* only a part is decoded */
        const Size part = {1 + (int32_t)below(&state, whole.height), MIN(result.width, whole.width)};
        const int32_t top = (int32_t)below(&state, whole.height - part.height + 1),
                      left = (int32_t)below(&state, whole.width - part.width + 1);
        operations[at++] = operations[0], operations[0] = (Operation){CROP, {.crop = {part, top, left}}};
    }
    if (at + 1 == program.count && below(&state, 2)) /* it becomes grey on its way into the resize */
        operations[at] = operations[at - 1], operations[at - 1] = (Operation){ADJUST, {.adjust = {GREYSCALE}}}, at++;
    while (at < program.count) operations[at++] = some_operation(&state, &result);

    static float table[3][256];
    const float means[3] = {0, 1, 2};
    const double deviations[3] = {1, 2, 4};
    for (int i = 0; i < 3 * 256; i++) table[i / 256][i % 256] = (i % 256 - means[i / 256]) / (float)deviations[i / 256];
    Values values = {table};
    const ptrdiff_t value = below(&state, 2) ? 4 : 1, row = result.width * value, plane = result.height * row;
    Output out = {NULL, result.height, result.width, {plane, row, value}, (int)value, &values};
    if (below(&state, 2)) out.strides[0] = value, out.strides[1] = 3 * row, out.strides[2] = 3 * value;
    const size_t bytes = (size_t)3 * reduced.height * reduced.width, out_bytes = 3 * plane;
    uint8_t *first = malloc(bytes), *pixels = malloc(bytes);
    char *expected = malloc(out_bytes), *found = malloc(out_bytes);
    const Source from_pixels = {.pixels = first, .size = reduced, .whole = whole, .factor = factor};
    CHECK(program_fits(&program, &from_file, &out));

    Workspace *workspace =
        calloc(1, sizeof *workspace); /* a new one's buffers have exactly the size that it asks for */
    Decoders *decoders = &workspace->decoders;
    CHECK(make_decoders(decoders));
    const Outcome outcome = decode_picture(decoders, &from_file, first, &PORTABLE);
    if (outcome == DONE) {
        file ? compare_with_turbo(file, size, &from_file, first) : compare_with_libpng(from_file.file, first, 1);
        out.start = expected;
        CHECK(run_programs(&from_pixels, &program, &out, 1, workspace, &PORTABLE) == DONE);
        checksum = mix(mix(checksum, first, bytes), expected, out_bytes), accepted++;
    }
    out.start = found;
    for (const Kernels *const *each = ALL_KERNELS; *each; each++) {
        if (!(*each)->runs_here()) continue;
        if (*each != &PORTABLE) {
            CHECK(decode_picture(decoders, &from_file, pixels, *each) == outcome);
            CHECK(outcome != DONE || !memcmp(pixels, first, bytes));
        }
        values.has_formulas = 0;
        try_formulas(&values, 1, means, deviations, *each);
        /* A part may be accepted where the whole is not, if the values that are too large lie outside it. */
        const Outcome part = run_programs(&from_file, &program, &out, 1, workspace, *each);
        CHECK(outcome != DONE || (part == DONE && !memcmp(found, expected, out_bytes)));
    }
    static const Entropy unused;
    CHECK(!memcmp(((const Entropy *)decoders->jpeg)->coefficients, unused.coefficients, sizeof unused.coefficients));
    free_workspace(workspace), free(first), free(pixels), free(expected), free(found);
}

/* Five bytes give its kind, and the rest are repeated to fill its palette and its scanlines. */
static void check_png(const uint8_t *file, size_t size, uint64_t state) {
    Png png = {.size = {1 + file[0] % 70, 1 + file[1]}, 1 << file[2] % 5, 1 + file[3] % 4};
    const size_t row = png_row_bytes(&png, png.size.width), bytes = png.size.height * (1 + row);
    png.colours = png.channels == 1 && png.bits < 16 && file[4] ? MIN(1 + file[4], 1 << png.bits) : 0;
    if (!png_fits(&png, bytes, 0)) return;
    uint8_t *scanlines = malloc(bytes), *palette = malloc(3 * png.colours + 1);
    for (size_t i = 0; i < bytes; i++) scanlines[i] = file[5 + i % (size - 5)];
    for (size_t i = 0; i < bytes; i += 1 + row) scanlines[i] %= file[3] < 250 ? PAETH + 1 : PAETH + 2;
    for (ptrdiff_t i = 0; i < 3 * png.colours; i++) palette[i] = (uint8_t)(file[i % size] + i);
    png.scanlines = scanlines, png.palette = palette;

    uint8_t *first = malloc(bytes - png.size.height), *rows = malloc(bytes - png.size.height);
    PngDecoder *decoder = new_png_decoder();
    const Outcome outcome = unfilter_png(decoder, &png, first, &PORTABLE);
    if (outcome == DONE) compare_with_libpng(&png, first, 0), checksum = mix(checksum, first, bytes - png.size.height);
    for (const Kernels *const *each = ALL_KERNELS; *each; each++)
        if ((*each)->runs_here())
            CHECK(unfilter_png(decoder, &png, rows, *each) == outcome &&
                  (outcome != DONE || !memcmp(rows, first, bytes - png.size.height)));
    if (png_fits(&png, bytes, 1)) check_source(png_source(&png), state, NULL, 0);
    free_png_decoder(decoder), free(first), free(rows), free(scanlines), free(palette);
}

int LLVMFuzzerTestOneInput(const uint8_t *file, size_t size) {
    const uint64_t state = mix(0, file, size); /* the file chooses the scale and the program too */
    Header h;
    if (size > 5 && file[0] != 0xFF) check_png(file, size, state);
    if (!read_header(&h, file, size) || (size_t)h.height * h.width > MOST_PIXELS) return 0;
    if (cannot_fail(&h)) check_that_turbo_gives_a_picture(file, size);
    check_source(jpeg_source(&h, 1 << MAX(0, (int)(state >> 40 & 7) - 4)), state, file, size);
    return 0;
}
