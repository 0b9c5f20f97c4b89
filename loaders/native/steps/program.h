/* Run a list of pixel steps, whose random parameters have been drawn, on one picture.
 *
 *   JPEG or RGB --leading crops, flips and a resize, in one pass--> three planes of bytes --the other steps--> the batch
 *
 * The planes stay in the cache, and the batch is written once. Erasing comes last, and works on the batch's own values.
 */
#pragma once
#include "../kernels.h"

#define MAX_ARGUMENTS 14
#define MAX_SIDE 65535
#define MAX_PIXELS (1 << 28)

typedef struct {
    const struct Kind *kind;
    double arguments[MAX_ARGUMENTS]; /* canvas.h says what they are for each kind */
} Operation;

typedef struct { const Operation *operations; ptrdiff_t count; } Program;

/* [height, width, 3] bytes, or else a JPEG. */
typedef struct { const uint8_t *pixels; const Header *header; ptrdiff_t height, width; } Source;

/* What one thread keeps from picture to picture. */
typedef struct { Decoder *decoder; Buffer planes[2], rgb, scratch, decoded; } Workspace;

void free_workspace(Workspace *);

/* NULL unless a step has this name and takes `count` arguments. */
const struct Kind *find_kind(const char *name, ptrdiff_t count);

/* Whether all sizes and arguments are within the limits, and the result has the output's size. `run_programs` needs that. */
int program_fits(const Program *, const Source *, const Output *);

/* Each program gives one view of the source, which is decoded once. Unless this returns DONE, the outputs may be partly written. */
Outcome run_programs(const Source *, const Program *, const Output *, ptrdiff_t views, Workspace *, const Kernels *);
