/* What can be done to a picture. loaders/pipeline/operations.py has the same names and fields, and says what each
 * means. */
#pragma once
#include "../filter.h"
#include "../codec.h"

enum { CONSTANT, EDGE, REFLECT, SYMMETRIC }; /* what lies beyond the picture, as NumPy's pad names it */

/* Those before CONTRAST map each level to another without looking at the pixels. */
enum {
    BRIGHTNESS,
    SOLARIZE,
    SOLARIZE_ADD,
    POSTERIZE,
    INVERT,
    CONTRAST,
    AUTOCONTRAST,
    EQUALIZE,
    GREYSCALE,
    SATURATION,
    HUE,
    TO_HSV,
    FROM_HSV,
    SHARPNESS,
    BOX_BLUR
};

typedef struct {
    int32_t levels[3];
} Colour;
typedef struct {
    const float *values;
    ptrdiff_t count;
} Floats;

typedef struct {
    Size size;
    int32_t top, left, beyond;
    Colour colour;
} Crop;
typedef struct {
    Size size;
    int32_t filter, arithmetic, down_first;
} Resize;
typedef struct {
    Size size;
    int32_t is_centred;
} Pick;
typedef struct {
    Size size;
    int32_t filter, arithmetic;
    double matrix[6];
    Colour colour;
    int32_t blends_edges, fuses;
} Warp;
typedef struct {
    int32_t is_vertical;
} Flip;
typedef struct {
    int32_t top, left;
    Size size;
    Colour colour;
} Paint;
typedef struct {
    int32_t kind;
    double amount;
    int32_t arithmetic;
} Adjust;
typedef struct {
    const uint8_t *tables; /* 256 levels for each channel */
} LookUp;
typedef struct {
    Floats down, across;
} Convolve;

/* Those before FLIP begin with the size of their result. */
typedef enum { CROP, RESIZE, PICK, WARP, FLIP, TRANSPOSE, PAINT, ADJUST, LOOK_UP, CONVOLVE } OperationKind;

typedef struct {
    OperationKind kind;
    union {
        Size size;
        Crop crop;
        Resize resize;
        Pick pick;
        Warp warp;
        Flip flip;
        Paint paint;
        Adjust adjust;
        LookUp look_up;
        Convolve convolve;
    } as;
} Operation;

typedef struct {
    const Operation *operations;
    ptrdiff_t count;
} Program;
