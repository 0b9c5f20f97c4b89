/* The inverse DCT, with the results of libjpeg's accurate integer method and of its reduced sizes.
 *
 * That method is linear between its two roundings, one after the pass down the columns and one after the pass along
 * the rows. So each pass is a product with a matrix of 16-bit weights, however libjpeg happens to factor it.
 *
 * libjpeg-turbo's vector code wraps and saturates in other places than its plain C. They agree while a coefficient
 * times its step stays within SAFE_PRODUCT and a sample within SAFE_SAMPLE, and real pictures are well inside both.
 * For a full block, those bound the values between the passes too. A reduced block's are held to SAFE_PRODUCT.
 */
#pragma once
#include "../common.h"

#define SAFE_PRODUCT 16384 /* from -16384 to 16383 */
#define SAFE_SAMPLE 512    /* from -512 to 511, before 128 is added */
#define MOST_BLOCKS 4      /* that a kernel transforms at once; it may write that many less one past the last */

/* A row of blocks of one component. */
typedef struct {
    const int16_t *first; /* in zigzag order */
    size_t count;
    size_t paired;        /* 1 if each MCU has two neighbours in the row, and 0 if it has one block */
    size_t period;        /* the coefficients in an MCU */
    const int16_t *steps; /* of quantisation, in the order of ZIGZAG_INDEX */
    uint8_t *samples;
    ptrdiff_t pitch;
} Blocks;

ALWAYS_INLINE const int16_t *block_at(const Blocks *blocks, size_t i) {
    return blocks->first + (i >> blocks->paired) * blocks->period + (i & blocks->paired) * 64;
}

/* The order in which a pass takes its eight inputs: in pairs, for a multiply-and-add, and the even ones first. */
static const uint8_t FREQUENCY[8] = {0, 4, 2, 6, 1, 3, 5, 7};

/* Entry 32h + 8j + 2c + m is the zigzag index of row FREQUENCY[2j + m] and column FREQUENCY[4h + c]. */
static const uint16_t ZIGZAG_INDEX[64] = {
    0,  10, 14, 39, 5,  23, 27, 52, 3,  21, 25, 50, 12, 37, 41, 59, 2,  9,  16, 31, 7,  18,
    29, 44, 20, 35, 46, 57, 33, 48, 55, 62, 1,  19, 6,  32, 15, 45, 28, 54, 8,  34, 17, 47,
    30, 56, 43, 61, 4,  11, 13, 24, 26, 40, 42, 53, 22, 36, 38, 49, 51, 58, 60, 63,
};

/* The weights for the first half of a pass's outputs, in the order of FREQUENCY. The second half mirrors the first,
 * with the odd frequencies negated. */
static const int32_t WEIGHTS[7][8] = {
    {32768, 0, 0, 0, 29692, -10426, 6967, -5906},        /* for 2 outputs */
    {16384, 0, 15137, -6270, 20995, 7373, -4926, -4176}, /* for 4 */
    {16384, 0, -15137, 6270, 8697, -17799, 11893, -1730},
    {8192, 8192, 10703, 4433, 11363, 9633, 6437, 2260}, /* for 8 */
    {8192, -8192, 4433, -10704, 9633, -2259, -11362, -6436},
    {8192, -8192, -4433, 10704, 6437, -11362, 2261, 9633},
    {8192, 8192, -10703, -4433, 2260, -6436, 9633, -11363},
};

ALWAYS_INLINE const int32_t *weights_for(int size, int output) { return WEIGHTS[size / 2 - 1 + output]; }

/* The bits that each pass rounds away. */
ALWAYS_INLINE int first_shift(int size) { return size == 8 ? 11 : size == 4 ? 12 : 13; }
ALWAYS_INLINE int second_shift(int size) { return first_shift(size) + 7; }
