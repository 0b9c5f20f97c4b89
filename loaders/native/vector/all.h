/* The kernels, for the vector operations that a file in cpu/ has defined before it includes this one.
 *
 * A Vector is PARTS parts of 128 bits, and nearly every operation keeps within a part. So the loops are written for
 * 128 bits, and a wider vector works on more blocks, or more rows, at once. A name's number is the bits in one element.
 */
#include "../jpeg/scan_loops.h"

#define VECTOR_BYTES (16 * PARTS)

/* For `multiply_add16`: each 32 bits become first * low half + second * high half. */
INLINE Vector pair16(int first, int second) {
    return splat32((int32_t)((uint16_t)first | (uint32_t)(uint16_t)second << 16));
}

/* In each part, element c of vector r trades places with element r of vector c. */
INLINE void transpose32(Vector v[4]) {
    const Vector a = zip_low32(v[0], v[1]), b = zip_low32(v[2], v[3]), c = zip_high32(v[0], v[1]),
                 d = zip_high32(v[2], v[3]);
    v[0] = zip_low64(a, b), v[1] = zip_high64(a, b), v[2] = zip_low64(c, d), v[3] = zip_high64(c, d);
}

#include "../md5/blocks.h"
#include "../steps/plain_loops.h"
#include "colour.h"
#include "idct.h"
#include "look_up.h"
#include "resize.h"
#include "unfilter.h"

static TARGET void run_lanes(Entropy *e, int count, size_t rounds) { run_any_lanes(e, count, rounds); }
static TARGET int run_scan(const Progressive *p, Scan *s) { return run_any_scan(p, s); }
