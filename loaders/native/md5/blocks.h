/* Md5Blocks, written so that compilers vectorise the loop over the lanes. Each file in cpu/ includes it. */

/* The whole part of 2^32 |sin(step + 1)|. */
static const uint32_t MD5_SINES[64] = {
    0xd76aa478, 0xe8c7b756, 0x242070db, 0xc1bdceee, 0xf57c0faf, 0x4787c62a, 0xa8304613, 0xfd469501,
    0x698098d8, 0x8b44f7af, 0xffff5bb1, 0x895cd7be, 0x6b901122, 0xfd987193, 0xa679438e, 0x49b40821,
    0xf61e2562, 0xc040b340, 0x265e5a51, 0xe9b6c7aa, 0xd62f105d, 0x02441453, 0xd8a1e681, 0xe7d3fbc8,
    0x21e1cde6, 0xc33707d6, 0xf4d50d87, 0x455a14ed, 0xa9e3e905, 0xfcefa3f8, 0x676f02d9, 0x8d2a4c8a,
    0xfffa3942, 0x8771f681, 0x6d9d6122, 0xfde5380c, 0xa4beea44, 0x4bdecfa9, 0xf6bb4b60, 0xbebfbc70,
    0x289b7ec6, 0xeaa127fa, 0xd4ef3085, 0x04881d05, 0xd9d4d039, 0xe6db99e5, 0x1fa27cf8, 0xc4ac5665,
    0xf4292244, 0x432aff97, 0xab9423a7, 0xfc93a039, 0x655b59c3, 0x8f0ccc92, 0xffeff47d, 0x85845dd1,
    0x6fa87e4f, 0xfe2ce6e0, 0xa3014314, 0x4e0811a1, 0xf7537e82, 0xbd3af235, 0x2ad7d2bb, 0xeb86d391,
};
static const int MD5_TURNS[4][4] = {{7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};

INLINE void md5_round(int round, uint32_t v[4], uint32_t words[16][MD5_LANES], int lane) {
    UNROLLED for (int i = 0; i < 16; i++) {
        const uint32_t b = v[1], c = v[2], d = v[3];
        const uint32_t mixed = round == 0   ? d ^ (b & (c ^ d))
                               : round == 1 ? (b & d) | (c & ~d)
                               : round == 2 ? b ^ c ^ d
                                            : c ^ (b | ~d);
        const int word = (round == 0   ? i
                          : round == 1 ? 5 * i + 1
                          : round == 2 ? 3 * i + 5
                                       : 7 * i) %
                         16,
                  turn = MD5_TURNS[round][i % 4];
        const uint32_t sum = v[0] + MD5_SINES[16 * round + i] + words[word][lane] + mixed;
        v[0] = d, v[1] = b + (sum << turn | sum >> (32 - turn)), v[2] = b, v[3] = c;
    }
}

static TARGET void md5_blocks(uint32_t state[4][MD5_LANES], const uint8_t *const places[MD5_LANES], size_t count) {
    for (size_t block = 0; block < count; block++) {
        uint32_t words[16][MD5_LANES];
        for (int lane = 0; lane < MD5_LANES; lane++) UNROLLED
            for (int word = 0; word < 16; word++) {
                const uint8_t *at = places[lane] + MD5_BLOCK * block + 4 * word;
                words[word][lane] = at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
            }
        for (int lane = 0; lane < MD5_LANES; lane++) {
            uint32_t v[4] = {state[0][lane], state[1][lane], state[2][lane], state[3][lane]};
            UNROLLED for (int round = 0; round < 4; round++)
                md5_round(round, v, words, lane);
            UNROLLED for (int k = 0; k < 4; k++)
                state[k][lane] += v[k];
        }
    }
}
