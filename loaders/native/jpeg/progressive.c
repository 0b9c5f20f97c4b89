#include "../kernels.h"
#include "stuffing.h"

#define PADDING 512 /* more bytes than any one block or MCU of a scan can use */
#define NOT_YET -1

/* ---- Symbols ---- */

static Symbol symbol_for(const SymbolTable *table, int symbol, int code_bits) {
    const int run = symbol >> 4, size = symbol & 15;
    return size > table->largest
               ? (Symbol){(uint8_t)(code_bits + 1), (uint8_t)code_bits, BAD_RUN, 1}
               : (Symbol){(uint8_t)(code_bits + size), (uint8_t)code_bits, (uint8_t)run, (uint8_t)size};
}

Symbol long_symbol(const SymbolTable *table, uint64_t window) {
    const Code *code = &table->code;
    const uint32_t top = (uint32_t)(window >> 48);
    for (int bits = QUICK_BITS + 1; bits <= 16; bits++)
        if (top < code->limit[bits])
            return symbol_for(table, code->symbols[(int32_t)(top >> (16 - bits)) + code->offset[bits]], bits);
    return (Symbol){17, 16, BAD_RUN, 1};
}

static int build_table(SymbolTable *table, const uint8_t *definition, const ScanHeader *scan) {
    if (!read_code(&table->code, definition, scan->first == 0)) return 0;
    table->largest = scan->high ? 1 : 15 - scan->low; /* so that a coefficient fits 16 bits */
    Symbol *next = table->quick;
    const uint8_t *symbol = table->code.symbols;
    for (int bits = 1; bits <= QUICK_BITS; bits++)
        for (int left = table->code.counts[bits - 1]; left; left--) {
            const Symbol entry = symbol_for(table, *symbol++, bits);
            for (int i = 0; i < 1 << (QUICK_BITS - bits); i++) *next++ = entry;
        }
    memset(next, 0, (table->quick + (1 << QUICK_BITS) - next) * sizeof *next);
    return 1;
}

/* ---- Restart intervals ---- */

void enter_interval(Scan *s) {
    uint32_t length;
    memcpy(&length, s->end, sizeof length);
    s->reader = (BitReader){0, s->end + sizeof length, 0};
    s->end += sizeof length + length;
    s->left_in_interval = s->header.interval ? MIN(s->header.interval, s->left) : s->left;
    s->left -= s->left_in_interval;
    memset(s->dc, 0, sizeof s->dc);
}

int ends_interval(const Scan *s) {
    const ptrdiff_t unused = 8 * (s->end - s->reader.byte) + s->reader.count;
    return 0 <= unused && unused < 8 && !s->empty_blocks;
}

/* Returns the marker after the scan. An interval's length takes four bytes, and its marker took two of the file. */
static const uint8_t *copy_intervals(const Scan *s, const uint8_t *end, uint8_t **to) {
    const size_t intervals = s->header.interval ? DIVIDE_UP(s->left, s->header.interval) : 1;
    const uint8_t *from = s->header.data;
    for (size_t interval = 0;; interval++) {
        uint8_t *start = *to += sizeof(uint32_t);
        const uint8_t *marker = next_marker(from, end, to);
        const uint32_t length = (uint32_t)(*to - start);
        memcpy(start - sizeof length, &length, sizeof length);
        if (!marker || interval + 1 == intervals) return marker;
        if (marker[1] != FIRST_RESTART + interval % 8) return NULL;
        from = marker + 2;
    }
}

/* ---- Scans ---- */

/* `lowest` has, for each coefficient, the lowest bit that is known. Returns 0 unless the scan goes on from there. */
static int follows(const ScanHeader *scan, int lowest[3][64]) {
    for (int i = 0; i < scan->components; i++) {
        int *known = lowest[scan->component[i]];
        if (scan->first && known[0] == NOT_YET) return 0;
        for (int k = scan->first; k <= scan->last; k++) {
            if (known[k] != (scan->high ? scan->high : NOT_YET)) return 0;
            known[k] = scan->low;
        }
    }
    return 1;
}

static int read_scans(Progressive *p, uint8_t *to) {
    const Header *h = p->header;
    Definitions definitions = h->definitions;
    int lowest[3][64];
    for (int i = 0; i < 3 * 64; i++) lowest[i / 64][i % 64] = NOT_YET;
    for (const uint8_t *at = h->scan; at[1] != END_OF_IMAGE;) {
        if (p->count == MAX_SCANS) return 0;
        Scan *s = (Scan *)p->scans.memory + p->count++;
        const ScanHeader *scan = &s->header;
        POISON(s->after_tables);
        if (!read_progressive_scan(&s->header, h, &definitions, at) || !follows(scan, lowest)) return 0;
        for (int i = 0; i < scan->components && (scan->first || !scan->high); i++)
            if (!scan->tables[i] || !build_table(s->tables + i, scan->tables[i], scan)) return 0;
        s->left = scan->components > 1 ? h->mcu_rows * h->mcu_columns
                                       : block_rows(h, *scan->component) * block_columns(h, *scan->component);
        s->end = to, s->empty_blocks = 0;
        if (!(at = copy_intervals(s, h->end, &to))) return 0;
        enter_interval(s);
    }
    memset(to, 0, PADDING);
    for (int i = 0; i < h->components * 64; i++)
        if (lowest[i / 64][i % 64]) return 0; /* libjpeg-turbo would smooth the picture */
    return 1;
}

Outcome start_progressive(Progressive *p, const Header *h) {
    const size_t blocks = h->mcu_columns * h->blocks;
    uint8_t *data = reserve(&p->data, 2 * (h->end - h->scan) + PADDING);
    uint8_t *row = reserve(&p->row, 64 + blocks * (64 * sizeof *p->coefficients + sizeof *p->nonzero));
    if (!data || !row || !reserve(&p->scans, MAX_SCANS * sizeof(Scan))) return NO_MEMORY;
    p->coefficients = (int16_t *)(row + -(uintptr_t)row % 64), p->nonzero = (uint64_t *)(p->coefficients + 64 * blocks);
    p->header = h, p->count = 0, p->next_row = 0;
    for (int byte = p->set_bits[255][7] ? 256 : 0; byte < 256; byte++)
        for (int bit = 0, count = 0; bit < 8; bit++)
            if (byte >> bit & 1) p->set_bits[byte][count++] = (uint8_t)bit;
    return read_scans(p, data) ? DONE : IRREGULAR;
}

const int16_t *next_mcu_row(Progressive *p, size_t left, size_t right, const Kernels *kernels) {
    const Header *h = p->header;
    assert(p->next_row < h->mcu_rows && left <= right && right <= h->mcu_columns);
    p->left = left, p->right = right;
    memset(p->coefficients + 64 * left * h->blocks, 0, 64 * (right - left) * h->blocks * sizeof *p->coefficients);
    memset(p->nonzero, 0, h->mcu_columns * h->blocks * sizeof *p->nonzero);
    for (Scan *s = p->scans.memory, *end = s + p->count; s < end; s++) {
        if (!kernels->run_scan(p, s)) return NULL;
        assert(p->next_row + 1 < h->mcu_rows || s->left + s->left_in_interval == 0);
    }
    p->next_row++;
    return p->coefficients;
}
