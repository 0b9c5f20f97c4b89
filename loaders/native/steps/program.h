/* Run a list of operations, whose random parameters have been drawn, on one picture.
 *
 *   file or pixels --leading crops, flips, turns and a resize, in one pass--> three planes of bytes --the rest--> the
 * batch
 *
 * The planes stay in the cache, and the batch is written once.
 */
#pragma once
#include "../kernels.h"
#include "operations.h"

#define MAX_NUMBER (1 << 30) /* of any argument, and so of a side within one pass */
#define MAX_SIDE 65535       /* these two are of the planes */
#define MAX_PIXELS (1 << 28)

/* What one thread keeps from picture to picture. */
typedef struct {
    Decoders decoders;
    Buffer planes[2], padded, scratch, decoded;
} Workspace;

void free_workspace(Workspace *);

/* Whether all sizes and arguments are within the limits, and the result has the output's size. `run_programs` needs
 * that. */
int program_fits(const Program *, const Source *, const Output *);

/* Each program gives one view of the source, which is decoded once. Unless this returns DONE, the outputs may be partly
 * written. */
Outcome run_programs(const Source *, const Program *, const Output *, ptrdiff_t views, Workspace *, const Kernels *);
