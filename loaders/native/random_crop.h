/* The crop and flip that `draw` in transforms/geometry.py gives for a seed. That is the definition, and this its twin:
 * in Python, drawing would take as long under the GIL as all else that is done for an image. */
#pragma once
#include "resize.h"

typedef struct { double scale[2], ratio[2], flip; } RandomCrop;

/* Sets the layout's spans, for an upright picture of this size. Returns whether to flip. */
int draw_crop(const RandomCrop *, uint64_t seed, int height, int width, const Output *, Layout *);
