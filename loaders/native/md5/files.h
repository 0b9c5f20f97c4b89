/* The MD5 (RFC 1321) of several files at once.
 *
 * Each step of one MD5 needs the step before it, so hashing a JPEG takes a fifth as long as loading it. Files don't
 * depend on each other, so each gets one lane of a vector, and a lane that has finished takes the next file.
 */
#pragma once
#include "../common.h"

#define MD5_LANES 8
#define MD5_BLOCK 64

typedef struct {
    const uint8_t *bytes;
    size_t size;
    uint8_t digest[16];
} Md5File;

/* Takes `count` blocks from each lane's place into its column of the state. */
typedef void Md5Blocks(uint32_t state[4][MD5_LANES], const uint8_t *const places[MD5_LANES], size_t count);

/* It is quickest with the longest files first. */
void md5_files(Md5File *files, size_t count, Md5Blocks *);
