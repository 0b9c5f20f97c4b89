/* MT19937, from Matsumoto and Nishimura (1998), seeded as torch seeds it. */
#pragma once
#include "common.h"

#define TWISTER_DEGREE 624
#define TWISTER_MIDDLE 397

/* `state` has room for TWISTER_DEGREE + `count` words, and the first `count` of them become the numbers. */
static inline void twister_words(uint32_t seed, uint32_t *state, ptrdiff_t count) {
    state[0] = seed;
    for (uint32_t i = 1; i < MIN(TWISTER_MIDDLE + count, TWISTER_DEGREE); i++)
        state[i] = 1812433253 * (state[i - 1] ^ state[i - 1] >> 30) + i;
    for (ptrdiff_t i = 0; i < count; i++) {
        const uint32_t joined = (state[i] & 0x80000000) | (state[i + 1] & 0x7FFFFFFF);
        uint32_t word = state[i + TWISTER_DEGREE] = state[i + TWISTER_MIDDLE] ^ joined >> 1 ^ (joined & 1) * 0x9908B0DF;
        word ^= word >> 11;
        word ^= word << 7 & 0x9D2C5680;
        word ^= word << 15 & 0xEFC60000;
        state[i] = word ^ word >> 18;
    }
}
