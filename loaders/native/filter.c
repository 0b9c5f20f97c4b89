/* A weight's last bit can hang on the order of the sums and products here, which is that of Pillow and torch. */
#include "filter.h"

#include <math.h>

static const double RADII[] = {[LANCZOS] = 3, [BILINEAR] = 1, [BICUBIC] = 2, [BOX] = 0.5, [HAMMING] = 1, [BLOCKS] = 1};

/* A span in the pixels of its own window. */
typedef struct {
    int kind;
    double start, scale, shrink, reach;
    ptrdiff_t inputs;
} Sampling;

typedef struct {
    double centre;
    ptrdiff_t first, count;
} Taps;

static inline double sinc(double x) { return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI); }

static inline double area_to(double x) {
    x = MAX(-1, MIN(x, 1));
    return x - x * fabs(x) / 2;
}

static inline double shape(const Sampling *s, double x) {
    const double far = fabs(x);
    switch (s->kind) {
    case BILINEAR: return far < 1 ? 1 - far : 0;
    case BICUBIC:
        return far < 1 ? (1.5 * far - 2.5) * far * far + 1 : far < 2 ? -0.5 * (((far - 5) * far + 8) * far - 4) : 0;
    case LANCZOS: return far < 3 ? sinc(x) * sinc(x / 3) : 0;
    case HAMMING: return far == 0 ? 1 : far < 1 ? sinc(far) * (0.54f + 0.46f * cos(far * M_PI)) : 0;
    case BOX: return -0.5 < x && x <= 0.5;
    default: return area_to(far + s->shrink / 2) - area_to(far - s->shrink / 2);
    }
}

static inline Taps taps_of(const Sampling *s, ptrdiff_t output) {
    const double centre = s->start + ((double)output + 0.5) * s->scale;
    const ptrdiff_t first = MIN(MAX((ptrdiff_t)(centre - s->reach + 0.5), 0), s->inputs - 1);
    return (Taps){centre, first, MAX(MIN((ptrdiff_t)(centre + s->reach + 0.5), s->inputs) - first, 1)};
}

/* Each tap's share of the output. */
static inline void weigh(const Sampling *s, Taps taps, double *shares) {
    double total = 0;
    for (ptrdiff_t t = 0; t < taps.count; t++)
        total += shares[t] = shape(s, ((double)(taps.first + t) - taps.centre + 0.5) * s->shrink);
    for (ptrdiff_t t = 0; t < taps.count && total != 0; t++) shares[t] /= total;
}

/* torch takes as many bits as leave the largest weight of the whole resize within 16. */
static int torch_bits(const Sampling *s, ptrdiff_t outputs, double *shares) {
    double largest = 0;
    for (ptrdiff_t i = 0; i < outputs; i++) {
        const Taps taps = taps_of(s, i);
        weigh(s, taps, shares);
        for (ptrdiff_t t = 0; t < taps.count; t++) largest = MAX(largest, shares[t]);
    }
    int bits = 0;
    while (bits < BITS && 0.5 + largest * (2 << bits) < 32768) bits++;
    return bits;
}

/* To `bits` bits, of which the kernels see BITS. */
static inline void round_shares(const double *shares, Taps taps, int bits, Arithmetic arithmetic, int is_reversed,
                                int32_t *weights) {
    double running = 0.5;
    for (ptrdiff_t t = 0; t < taps.count; t++) {
        const double exact = shares[t] * (1 << bits);
        int32_t weight = (int32_t)(exact + copysign(0.5, exact));
        if (arithmetic == AS_RELEASE_0_1) weight = (int32_t)(floor(running + exact) - floor(running)), running += exact;
        weights[is_reversed ? taps.count - 1 - t : t] = weight * (1 << (BITS - bits));
    }
}

int make_filter(Filter *f, const Span *span, int kind, Arithmetic arithmetic) {
    const ptrdiff_t origin = (ptrdiff_t)span->start;
    const double scale = (span->stop - span->start) / (double)span->resized;
    const double stretch = kind == BLOCKS ? sqrt(MAX(scale * scale - 0.75, 1.0)) : MAX(scale, 1.0);
    const Sampling s = {kind,
                        span->start - (double)origin,
                        scale,
                        1 / stretch,
                        RADII[kind] * stretch + (kind == BLOCKS) / 2.0,
                        MAX((ptrdiff_t)ceil(span->stop) - origin, 1)};
    const ptrdiff_t step = span->is_reversed ? -1 : 1,
                    begin = span->is_reversed ? span->resized - 1 - span->skipped : span->skipped;
    *f = (Filter){.count = span->count};
    for (ptrdiff_t i = 0; i < f->count; i++) f->taps = MAX(f->taps, ROUND_UP(taps_of(&s, begin + step * i).count, 2));

    const ptrdiff_t room = ROUND_UP(f->count, GROUP);
    double *shares = malloc(MIN((size_t)(2 * s.reach) + 2, (size_t)s.inputs) * sizeof *shares);
    f->first = calloc(room, sizeof *f->first);
    f->weights = calloc(room * f->taps, sizeof *f->weights);
    f->pairs = malloc(room * f->taps / 2 * sizeof *f->pairs);
    if (!shares || !f->first || !f->weights || !f->pairs) return free(shares), 0;

    const int bits = arithmetic == AS_PILLOW   ? BITS
                     : arithmetic == AS_TENSOR ? torch_bits(&s, span->resized, shares)
                                               : MIN(14 + ilogb(stretch), BITS);
    for (ptrdiff_t i = 0; i < f->count; i++) {
        const Taps taps = taps_of(&s, begin + step * i);
        weigh(&s, taps, shares);
        round_shares(shares, taps, bits, arithmetic, span->is_reversed, f->weights + i * f->taps);
        f->first[i] = origin + (span->is_reversed ? s.inputs - taps.first - taps.count : taps.first);
        f->end = f->first[i] + taps.count;
    }
    for (ptrdiff_t k = 0; k < room * f->taps / 2; k++) {
        const int32_t *two = f->weights + 2 * k;
        f->pairs[k] = (WeightPair){{(int16_t)(two[0] >> 8), (int16_t)(two[1] >> 8)}, {two[0] & 255, two[1] & 255}};
    }
    return free(shares), 1;
}

void free_filter(Filter *f) { free(f->first), free(f->weights), free(f->pairs), free(f->groups); }
