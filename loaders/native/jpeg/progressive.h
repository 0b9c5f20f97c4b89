/* From a progressive JPEG's scans to blocks of coefficients (ITU-T T.81, annex G).
 *
 *   scan 1   |== row 0 ==|== row 1 ==|-- row 2 --|
 *   scan 2   |= row 0 =|= row 1 =|- row 2 -|            ==  done
 *   scan 3   |=== row 0 ===|--- row 1 ---|--- row 2 ---|
 *
 * Each scan keeps its own place in the file, and they take turns on one row of MCUs. So the coefficients stay in the
 * cache, and those of the whole picture are never held.
 */
#pragma once
#include "huffman.h"

#define MAX_SCANS 100 /* as in codecs/jpeg_scans.py */
#define QUICK_BITS 10
#define BAD_RUN 255 /* of a symbol that this scan must not have. It reaches past any block */

typedef struct {
    uint8_t bits /* of its code and its value */, code_bits, run, size;
} Symbol;

typedef struct {
    Symbol quick[1 << QUICK_BITS]; /* by the next bits; zeros where the code is longer */
    Code code;
    int largest; /* size of a value */
} SymbolTable;

/* The top `count` bits of `window` are the next ones, and those at `byte` follow them. */
typedef struct {
    uint64_t window;
    const uint8_t *byte;
    int count;
} BitReader;

typedef struct {
    ScanHeader header;
    SymbolTable tables[3];
    GAP(after_tables)
    BitReader reader;
    const uint8_t *end;            /* of this restart interval's data, where the next one's length stands */
    size_t left, left_in_interval; /* MCUs, which in a scan of one component are single blocks */
    unsigned empty_blocks;         /* that follow, with no new coefficient */
    int dc[3];
} Scan;

typedef struct {
    const Header *header;
    Buffer data; /* each restart interval's length, and then its bytes without the stuffed ones */
    Buffer scans, row;
    int count;                    /* of scans */
    int16_t *coefficients;        /* of one row of MCUs, in zigzag order */
    uint64_t *nonzero;            /* for each of its blocks, a bit for each AC coefficient */
    size_t next_row, left, right; /* the MCUs from `left` to `right` are wanted */
    uint8_t set_bits[256][8];     /* the places of those in each byte */
} Progressive;

Outcome start_progressive(Progressive *, const Header *);
/* The next row of MCUs, of which only those from `left` to `right` are whole. NULL if a scan is irregular. */
const int16_t *next_mcu_row(Progressive *, size_t left, size_t right, const Kernels *);
/* For scan_loops.h. The first returns 0 unless the scan's interval ends exactly here. */
int ends_interval(const Scan *);
void enter_interval(Scan *);
Symbol long_symbol(const SymbolTable *, uint64_t window);

/* A component's blocks in a scan of its own, which leaves out those that only fill the last MCUs. */
static inline size_t block_rows(const Header *h, int c) {
    return DIVIDE_UP(h->height * h->component[c].down, 8 * h->component->down);
}
static inline size_t block_columns(const Header *h, int c) {
    return DIVIDE_UP(h->width * h->component[c].across, 8 * h->component->across);
}
