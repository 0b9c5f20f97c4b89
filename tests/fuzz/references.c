#include "check.h"
#ifndef WITH_REFERENCES
void compare_with_turbo(const uint8_t *file, size_t size, const Source *source, const uint8_t *pixels) {}
void check_that_turbo_gives_a_picture(const uint8_t *file, size_t size) {}
void compare_with_libpng(const Png *png, const uint8_t *rows, int as_rgb) {}
#else
#include <jpeglib.h>
#include <png.h>
#include <turbojpeg.h>
#include <zlib.h>

/* ---- libjpeg-turbo ---- */

void compare_with_turbo(const uint8_t *file, size_t size, const Source *source, const uint8_t *pixels) {
    const Size whole = source->whole;
    const int factor = source->factor, height = source->size.height, width = source->size.width;
    if (factor > 1 && MAX(whole.height, whole.width) < 8) return; /* it is told a size, which leaves the scale open */
    if (factor > 1 && height == DIVIDE_UP(whole.height * (8 / factor + 1), 8) &&
        width == DIVIDE_UP(whole.width * (8 / factor + 1), 8))
        return;
    uint8_t *theirs = malloc(3 * height * width);
    tjhandle turbo = tjInitDecompress();
    CHECK(tjDecompress2(turbo, file, size, theirs, width, 0, height, TJPF_RGB, TJFLAG_STOPONWARNING) == 0);
    CHECK(!memcmp(pixels, theirs, 3 * height * width));
    tjDestroy(turbo), free(theirs);
}

static void fail(j_common_ptr jpeg) { jpeg->err->output_message(jpeg), abort(); }
static void ignore_warning(j_common_ptr jpeg, int level) {}
static boolean run_out(j_decompress_ptr jpeg) { return CHECK(!"the file is whole"), FALSE; }

/* As Pillow drives it: warnings do not count, and running out of data does. */
void check_that_turbo_gives_a_picture(const uint8_t *file, size_t size) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors)};
    errors.error_exit = fail, errors.emit_message = ignore_warning;
    jpeg_create_decompress(&jpeg);
    jpeg_mem_src(&jpeg, file, size);
    jpeg.src->fill_input_buffer = run_out;
    jpeg_read_header(&jpeg, TRUE), jpeg_start_decompress(&jpeg);
    uint8_t *row = malloc(3 * jpeg.output_width);
    while (jpeg.output_scanline < jpeg.output_height) CHECK(jpeg_read_scanlines(&jpeg, &row, 1) == 1);
    jpeg_finish_decompress(&jpeg), jpeg_destroy_decompress(&jpeg), free(row);
}

/* ---- libpng ---- */

static uint8_t *add_chunk(uint8_t *to, const char *kind, const uint8_t *body, size_t size) {
    png_save_uint_32(to, size), memcpy(to + 4, kind, 4), memcpy(to + 8, body, size);
    png_save_uint_32(to + 8 + size, crc32(0, to + 4, 4 + size));
    return to + 12 + size;
}

static uint8_t *as_file(const Png *png) {
    static const uint8_t COLOUR_TYPES[] = {[1] = 0, [2] = 4, [3] = 2, [4] = 6};
    const size_t bytes = png->size.height * (1 + png_row_bytes(png, png->size.width));
    uLongf packed_bytes = compressBound(bytes);
    uint8_t header[13] = {[8] = png->bits, png->colours ? 3 : COLOUR_TYPES[png->channels]};
    uint8_t *packed = malloc(packed_bytes), *file = malloc(packed_bytes + 1024), *to = file + 8;
    CHECK(compress2(packed, &packed_bytes, png->scanlines, bytes, 0) == Z_OK);
    png_save_uint_32(header, png->size.width), png_save_uint_32(header + 4, png->size.height);
    memcpy(file, "\x89PNG\r\n\x1a\n", 8), to = add_chunk(to, "IHDR", header, sizeof header);
    if (png->colours) to = add_chunk(to, "PLTE", png->palette, 3 * png->colours);
    add_chunk(add_chunk(to, "IDAT", packed, packed_bytes), "IEND", header, 0);
    return free(packed), file;
}

static void read_bytes(png_structp reader, png_bytep to, size_t size) {
    const uint8_t **from = png_get_io_ptr(reader);
    memcpy(to, *from, size), *from += size;
}

void compare_with_libpng(const Png *png, const uint8_t *rows, int as_rgb) {
    uint8_t *file = as_file(png), *next = file;
    png_structp reader = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL); /* an error aborts */
    png_infop info = png_create_info_struct(reader);
    png_set_read_fn(reader, &next, read_bytes), png_read_info(reader, info);
    if (as_rgb) png_set_expand(reader), png_set_gray_to_rgb(reader), png_set_strip_alpha(reader);
    png_read_update_info(reader, info);
    const size_t bytes = png_get_rowbytes(reader, info);
    uint8_t *row = malloc(bytes);
    for (ptrdiff_t y = 0; y < png->size.height; y++, rows += bytes) {
        row[bytes - 1] = rows[bytes - 1]; /* libpng leaves the bits past the last pixel as they were */
        png_read_row(reader, row, NULL);
        CHECK(!memcmp(row, rows, bytes));
    }
    png_destroy_read_struct(&reader, &info, NULL), free(row), free(file);
}
#endif
