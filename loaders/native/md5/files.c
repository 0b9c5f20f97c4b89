#include "files.h"

static const uint32_t FIRST_STATE[4] = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476};

/* It goes through its file's whole blocks where they lie, and then through the tail: the rest, padding and the length.
 */
typedef struct {
    Md5File *file; /* NULL if it is idle */
    const uint8_t *place;
    size_t blocks, tail_blocks;
    uint8_t tail[2 * MD5_BLOCK];
} Lane;

static void begin(Lane *lane, Md5File *file) {
    const size_t rest = file->size % MD5_BLOCK;
    *lane = (Lane){file, file->bytes, file->size / MD5_BLOCK, rest + 9 > MD5_BLOCK ? 2 : 1, {0}};
    memcpy(lane->tail, file->bytes + file->size - rest, rest);
    lane->tail[rest] = 0x80;
    for (int i = 0; i < 8; i++)
        lane->tail[MD5_BLOCK * lane->tail_blocks - 8 + i] = (uint8_t)((uint64_t)file->size * 8 >> 8 * i);
}

void md5_files(Md5File *files, size_t count, Md5Blocks *take_blocks) {
    Lane lanes[MD5_LANES] = {0};
    uint32_t state[4][MD5_LANES] = {0};
    for (size_t next = 0;;) {
        const Lane *shortest = NULL;
        for (int n = 0; n < MD5_LANES; n++) {
            Lane *lane = lanes + n;
            if (lane->file && !lane->blocks && !lane->tail_blocks) {
                for (int i = 0; i < 16; i++) lane->file->digest[i] = (uint8_t)(state[i / 4][n] >> 8 * (i % 4));
                lane->file = NULL;
            }
            if (!lane->file && next < count) {
                begin(lane, files + next++);
                for (int k = 0; k < 4; k++) state[k][n] = FIRST_STATE[k];
            }
            if (!lane->file) continue;
            if (!lane->blocks) lane->place = lane->tail, lane->blocks = lane->tail_blocks, lane->tail_blocks = 0;
            if (!shortest || lane->blocks < shortest->blocks) shortest = lane;
        }
        if (!shortest) return;

        const size_t blocks = shortest->blocks;
        const uint8_t *places[MD5_LANES];
        for (int n = 0; n < MD5_LANES; n++) places[n] = lanes[n].file ? lanes[n].place : shortest->place;
        take_blocks(state, places, blocks);
        for (Lane *lane = lanes; lane < lanes + MD5_LANES; lane++)
            if (lane->file) lane->place += MD5_BLOCK * blocks, lane->blocks -= blocks;
    }
}
