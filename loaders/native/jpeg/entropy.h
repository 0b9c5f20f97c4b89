/* From a scan's bits to blocks of coefficients, in order. docs/develop/decoders.md explains the method.
 *
 *   bits     |--- segment ---|--- segment ---|--- segment ---|--- segment ---|
 *   lanes     0 ---------------->
 *                             1 ~~+-------------->        ~~ out of step, + a checkpoint
 *                                             2 ~~+-------------->
 *
 * One thread runs several lanes, a step of each in turn, so that the CPU has independent work while a look-up is under
 * way. A lane starts at an arbitrary byte, and soon falls into step with the true codes. Its output counts only from
 * a checkpoint at which the lane before it arrives in the same state.
 */
#pragma once
#include "huffman.h"

#define LANES 4 /* as many as x86 has registers for */
#define STEPS 3 /* of each lane in a round, between two loads of its bits */
#define SEGMENTS 8
#define CHECKPOINTS 3
#define AREA (1 << 16) /* coefficients for one segment; the low 16 bits of `at` are its place in the area */

typedef struct {
    size_t bit, at;
} Place;

typedef struct {
    Place place;
    size_t start, stop; /* its first bit, and the bit before which it runs in a lane */
    size_t end;         /* of its restart interval, in bits */
    size_t unread;      /* its first coefficient that has not been handed out; known once it is first in the queue */
    Place checkpoints[CHECKPOINTS];
    int recorded, missed; /* checkpoints; the second counts those that the segment before did not meet */
    int is_last;          /* in its restart interval */
    int has_ended;        /* the next segment goes on from its place */
} Segment;

/* What the inner loop keeps in memory. */
typedef struct {
    const uint8_t *byte, *stop;
    size_t offset /* in bits, from `byte` */, at;
} Lane;

typedef struct {
    Huffman huffman;
    Lane lanes[LANES];
    GAP(after_lanes)
    int16_t coefficients[SEGMENTS * AREA]; /* all zeros between pictures */
    GAP(after_coefficients)

    const Kernels *kernels;
    const Header *header;
    Buffer data, ends; /* the scan without stuffed bytes and markers, and the end of each restart interval in it */
    size_t intervals;

    Segment queue[SEGMENTS];
    GAP(after_queue)
    int queued;
    unsigned areas_in_use;                                      /* a bit for each */
    size_t next_start, next_interval, usual_bits, segment_bits; /* for the next segment */

    size_t mcus_left, mcus_left_in_interval, handed_out;
    int16_t dc[3];
} Entropy;

/* `*e` is all zeros, or has been through `stop_entropy`, which must follow whatever this returns. */
Outcome start_entropy(Entropy *e, const Header *, const Kernels *);
/* Between one and `*count` MCUs, valid until the next call; NULL if the scan is irregular. Do not ask past the last. */
const int16_t *next_mcus(Entropy *, size_t *count);
/* After the last MCU: whether the scan ends exactly there. */
int ends_here(Entropy *);
void stop_entropy(Entropy *);

/* Whether libjpeg-turbo is sure to give a picture, which is known without decoding: with valid tables and the right
 * markers, it only warns of whatever is wrong with the bits of a sequential scan. */
int cannot_fail(const Header *);
