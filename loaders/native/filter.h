/* The weights of a resize along one axis. */
#pragma once
#include "common.h"

#define BITS 22  /* an output's weights add up to about 1 << BITS */
#define GROUP 16 /* `across` may compute outputs up to a multiple of this */

/* The first six have Pillow's numbers. BLOCKS is bilinear for a reduced decode, whose pixels are each the mean of a
 * block. It gives a block the triangle's area over it, and narrows the triangle by the blur that the blocks add. */
enum { NEAREST, LANCZOS, BILINEAR, BICUBIC, BOX, HAMMING, BLOCKS };

/* Whose rounding to follow. torchvision rounds in one way on Pillow's images, and in another on tensors.
 * The last is the resize with which the caches' oldest entries were made, and which checks them. */
typedef enum { AS_PILLOW, AS_TENSOR, AS_RELEASE_0_1 } Arithmetic;

/* Source pixels start..stop become `resized` pixels, of which `count` are wanted from `skipped` on. */
typedef struct {
    double start, stop;
    ptrdiff_t resized, skipped, count;
    int is_reversed; /* it is resized from its other end, which rounds differently. The edges are then whole */
} Span;

/* Two neighbouring weights for 16-bit lanes. Each is 256 * high + low. */
typedef struct {
    int16_t high[2], low[2];
} WeightPair;

typedef struct {
    ptrdiff_t count;
    ptrdiff_t taps;   /* weights for each output: even, and filled up with zeros */
    ptrdiff_t *first; /* the source pixel that each output's first weight applies to */
    ptrdiff_t end;    /* no source pixel from here on has any weight */
    int32_t *weights;
    WeightPair *pairs;
    struct Group *groups; /* the same weights as AVX-512 with VBMI takes them, or NULL */
} Filter;

/* Returns 0 if there is no memory. Free it either way. */
int make_filter(Filter *, const Span *, int kind, Arithmetic);
void free_filter(Filter *);
