/* The comparisons with other libraries. Without WITH_REFERENCES, they do nothing. */
#pragma once
#include <stdio.h>

#include "jpeg/decoder.h"
#include "png/decoder.h"

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

void compare_with_turbo(const uint8_t *file, size_t size, const Source *, const uint8_t *pixels);
void check_that_turbo_gives_a_picture(const uint8_t *file, size_t size);
void compare_with_libpng(const Png *, const uint8_t *rows, int as_rgb);
