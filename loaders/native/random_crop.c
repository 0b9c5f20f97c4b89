#include "random_crop.h"

#include <math.h>

/* Python's random.Random: the Mersenne Twister MT19937. A crop takes too few numbers for the state ever to be renewed. */
#define WORDS 624
#define MIDDLE 397
typedef struct { uint32_t state[WORDS]; int used; } Random;

static void seed_random(Random *random, uint64_t seed) {
    const uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)}, key_words = key[1] ? 2 : 1;
    uint32_t *state = random->state, word = state[0] = 19650218;
    for (uint32_t i = 1; i < WORDS; i++) state[i] = word = 1812433253 * (word ^ word >> 30) + i;
    word = state[0];
    for (uint32_t n = 0, i = 1; n < 2 * WORDS - 1; n++, i = i + 1 < WORDS ? i + 1 : 1) {
        const uint32_t k = n & (key_words - 1);
        word ^= word >> 30;
        state[i] = word = n < WORDS ? (state[i] ^ word * 1664525) + key[k] + k : (state[i] ^ word * 1566083941) - i;
    }
    state[0] = 0x80000000, random->used = 0;
}

static uint32_t next_word(Random *random) {
    const uint32_t *at = random->state + random->used++, joined = (at[0] & 0x80000000) | (at[1] & 0x7FFFFFFF);
    uint32_t word = at[MIDDLE] ^ joined >> 1 ^ (joined & 1 ? 0x9908B0DF : 0);
    word ^= word >> 11, word ^= word << 7 & 0x9D2C5680, word ^= word << 15 & 0xEFC60000;
    return word ^ word >> 18;
}

static double next_fraction(Random *random) {
    const uint32_t high = next_word(random) >> 5, low = next_word(random) >> 6;
    return ldexp(ldexp(high, 26) + low, -53);
}

static double between(Random *random, double low, double high) { return low + (high - low) * next_fraction(random); }

int draw_crop(const RandomCrop *crop, uint64_t seed, int height, int width, const Output *out, Layout *layout) {
    Random random;
    seed_random(&random, seed);
    const int flip = next_fraction(&random) < crop->flip;
    /* Unless a try succeeds, the largest central crop of an allowed shape. */
    double w = MAX(1, MIN(width, rint(height * crop->ratio[1]))), h = MAX(1, MIN(height, rint(width / crop->ratio[0])));
    double left = floor((width - w) / 2), top = floor((height - h) / 2);
    for (int try = 0; try < 10; try++) {
        const double area = (double)height * width * between(&random, crop->scale[0], crop->scale[1]);
        const double ratio = exp(between(&random, log(crop->ratio[0]), log(crop->ratio[1])));
        const double wide = rint(sqrt(area * ratio)), high = rint(sqrt(area / ratio));
        if (0 < wide && wide <= width && 0 < high && high <= height) {
            w = wide, left = floor(next_fraction(&random) * (width - w + 1));
            h = high, top = floor(next_fraction(&random) * (height - h + 1));
            break;
        }
    }
    layout->rows = (Span){top, top + h, out->height, 0}, layout->columns = (Span){left, left + w, out->width, 0};
    return flip;
}
