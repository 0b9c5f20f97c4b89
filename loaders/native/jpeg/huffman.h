/* Tables that decode several Huffman symbols with one look-up, and with no branch on what they are.
 *
 * A decoder's whole state is its place in the bits and `at`, the index of its next coefficient in a zeroed array of
 * blocks, each in zigzag order. `at` chooses the table, and the next bits choose an entry. An entry stands for a few
 * short symbols, whose values it holds, and then one last symbol, whose value may reach past the bits looked up:
 *
 *     coefficients[at .. at + 3] = leading
 *     at = (at | mask) + advance                      the mask is 63 for an end of block, and otherwise 0
 *     coefficients[at - 1] = the next `bits` bits, as a number, + bias
 *
 * The bias takes the codes out of that number and applies the sign, which is the first bit after the last code.
 */
#pragma once
#include "header.h"

#define LEADING 4
#define MAX_ENTRY_BITS 18 /* so that three steps fit one load of the bits */
#define MAX_STEP_BITS 27  /* a 16-bit code and an 11-bit value */
#define MAX_ADVANCE 65
#define LEAST_INDEX_BITS 8
#define MOST_INDEX_BITS 11
#define MAX_ENTRIES \
    7872 /* not a multiple of 512, which would put an entry and its leading values in one set of the cache */

/* It is added to every DC difference. A block that lacks it was not begun at its start: a run of zeros went past the
 * end of the block before, or a code was bad. So the inner loop checks for neither. */
#define DC_MARK 0x4000

/* With `bits` 0, the code is too long for the table, and `bias` is the number of its Code. */
typedef struct {
    uint8_t bits, unused_bits /* 64 - bits */;
    uint16_t bias, mask, advance;
} Entry;
typedef struct {
    int16_t values[LEADING];
} Leading;
typedef union {
    Entry entry;
    Leading leading;
} Cell;

/* One of the file's Huffman tables, for decoding it a symbol at a time (ITU-T T.81, F.2.2.3). */
typedef struct {
    uint32_t limit[17]; /* by length: the first 16-bit number that no code of at most this length begins */
    int32_t offset[17]; /* by length: from a code to the index of its symbol */
    const uint8_t *counts, *symbols;
    int is_dc;
} Code;

typedef struct {
    /* All the entries, and then their leading values. As one array, at the struct's start, it takes the fewest
     * instructions. */
    Cell cells[2 * MAX_ENTRIES];
    GAP(after_cells)
    /* For each `at`, the index of a table's first entry. Its low six bits are also the shift that makes 64 bits an
     * index. */
    uint16_t table_for[1 << 16];
    GAP(after_table_for)
    Code codes[6];
    GAP(after_codes)
    size_t period; /* of `table_for`: the coefficients in an MCU */
} Huffman;

/* These return 0 if a table is not valid. */
int read_code(Code *, const uint8_t *table, int is_dc);
int build_huffman(Huffman *, const Header *);

/* The entry whose last symbol is `symbol`. `codes` is its `length` bits before the value, as a number, and `slot`
 * counts the coefficients before the symbol. */
ALWAYS_INLINE Entry entry_for(int symbol, int is_dc, unsigned codes, int length, int positive, int slot) {
    const int run = symbol >> 4, size = symbol & 15, bits = length + size;
    const int ends_block = !is_dc && symbol == 0;
    if (is_dc ? symbol > 11 : size > 10 || (size == 0 && run % 15)) /* not in an 8-bit JPEG: skip the next DC_MARK */
        return (Entry){(uint8_t)length, (uint8_t)(64 - length), (uint16_t)(0 - codes), 63, 2};
    const unsigned bias = (is_dc ? DC_MARK : 0) - (codes << size) - (positive ? 0 : (1u << size) - 1);
    return (Entry){(uint8_t)bits, (uint8_t)(64 - bits), (uint16_t)bias, ends_block ? 63 : 0,
                   (uint16_t)(ends_block ? 1 : slot + run + 1)};
}

/* For a code that no table holds, at the top of `window`. Such a code has at least LEAST_INDEX_BITS bits. */
ALWAYS_INLINE Entry long_entry(const Code *code, uint64_t window) {
    const uint32_t top = (uint32_t)(window >> 48);
    int length = LEAST_INDEX_BITS;
    UNROLLED for (int shorter = LEAST_INDEX_BITS; shorter < 16; shorter++)
        length += top >= code->limit[shorter];
    const unsigned bits = top >> (16 - length);
    const int symbol = top < code->limit[16] ? code->symbols[(int32_t)bits + code->offset[length]] : 0xFF;
    return entry_for(symbol, code->is_dc, bits, length, (int)(window >> (63 - length) & 1), 0);
}
