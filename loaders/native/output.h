/* Write rows of levels into a batch, as the values that they stand for. */
#pragma once
#include "common.h"

#define PERIOD 48 /* whole vectors of 16 floats, and whole pixels */

/* (level * gain - mean) / deviation. The gain and the deviation's reciprocal are each the sum of a high and a low
 * float, with which a fused multiply-add rounds as a division does. Value i of a row takes element i % PERIOD. */
typedef struct {
    float gain_high, gain_low, mean[PERIOD], high[PERIOD], low[PERIOD];
} Formula;

typedef struct {
    const void *table; /* each channel's 256 values, in the output's type. It is not used for bytes */
    int has_formulas;  /* which give exactly the table's floats, and faster */
    Formula channels[3], interleaved;
} Values;

/* It may have any strides, which is how callers flip it, turn it or make it channels-last. */
typedef struct {
    char *start;
    ptrdiff_t height, width, strides[3]; /* of the channels, rows and columns, in bytes */
    int value_bytes;
    const Values *values;
} Output;

/* For a table of floats. The formulas are used only if they turn out to give it. */
void try_formulas(Values *, double gain, const float means[3], const double deviations[3], const Kernels *);

/* Call the kernels' `finish_floats` after the last row. */
void store_row(const Output *, ptrdiff_t y, const uint8_t *const lines[3], const Kernels *);
