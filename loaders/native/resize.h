/* Crop, resize with antialiasing and normalise one image in a single pass.
 *
 *   RGB rows --across--> a ring of planar rows, in L1 --down--> one line --store--> the batch
 *
 * The sums are in integers, and each pass rounds to levels, so the bytes are those of Pillow or torch.
 */
#pragma once
#include "codec.h"
#include "filter.h"
#include "output.h"

#define ROWS 4           /* that `across` takes at once */
#define WINDOW_BYTES 128 /* the most that a pass loads at once */

typedef struct {
    Span rows, columns; /* within the source, and with the output's size as their counts */
    int kind;
    Arithmetic arithmetic;
    int down_first; /* the order of the passes shows in the rounding */
    int is_grey;    /* each row first becomes Pillow's grey */
} Layout;

/* Unless this returns DONE, the output may be partly written. */
Outcome resize(const Source *, Decoders *, const Layout *, const Output *, const Kernels *);
