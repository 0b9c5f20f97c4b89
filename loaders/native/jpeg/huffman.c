#include "huffman.h"

/* The bits that each table is indexed by. One more saves about 7% of the steps, but doubles the cache and the filling.
 */
#define LUMA_BITS MOST_INDEX_BITS
#define CHROMA_BITS 10
#define DC_BITS 9
#define END_BITS 9
#if 3 * 3 * 64 + 3 * (1 << DC_BITS) + 3 * (1 << END_BITS) + (1 << LUMA_BITS) + 2 * (1 << CHROMA_BITS) > MAX_ENTRIES
#error "three components' tables must fit"
#endif

/* A table that is being filled. */
typedef struct {
    Cell *cells;
    int index_bits;
    const Code *then; /* for the symbols after the first; NULL for one symbol in each entry */
} Table;

int read_code(Code *code, const uint8_t *table, int is_dc) {
    *code = (Code){.counts = table, .symbols = table + 16, .is_dc = is_dc};
    int32_t next = 0, symbols = 0;
    for (int length = 1; length <= 16; length++, next *= 2) {
        code->offset[length] = symbols - next;
        next += table[length - 1], symbols += table[length - 1];
        if (next >= 1 << length) return 0; /* no code may be all ones */
        code->limit[length] = (uint32_t)next << (16 - length);
    }
    for (int i = 0; is_dc && i < symbols; i++)
        if (code->symbols[i] > 15) return 0;
    return 1;
}

static inline void set(const Table *table, unsigned start, int free_bits, Entry entry, Leading leading) {
    Cell *cells = table->cells + (start << free_bits);
    for (int i = 0; i < 1 << free_bits; i++) cells[i].entry = entry, cells[MAX_ENTRIES + i].leading = leading;
}

/* Fill the entries that begin with `prefix`, which is the `used` bits of the symbols in `leading`. Those cover `slot`
 * coefficients. Each symbol is first entered as the last one, and then overwritten wherever another fits after it. */
static void fill(const Table *table, const Code *code, unsigned prefix, int used, int slot, Leading leading) {
    const uint8_t *symbol = code->symbols;
    for (int length = 1; used + length <= table->index_bits; length++) {
        const int known = used + length, free_bits = table->index_bits - known;
        unsigned codes = prefix << length | code->limit[length - 1] >> (16 - length);
        for (int left = code->counts[length - 1]; left; left--, codes++, symbol++) {
            const int run = *symbol >> 4, size = *symbol & 15;
            Entry entry = entry_for(*symbol, code->is_dc, codes, known, 1, slot);
            if (entry.bits == known) {
                set(table, codes, free_bits, entry, leading);
            } else if (free_bits && entry.bits <= MAX_ENTRY_BITS) {
                set(table, 2 * codes + 1, free_bits - 1, entry, leading);
                entry.bias -= (uint16_t)((1 << size) - 1);
                set(table, 2 * codes, free_bits - 1, entry, leading);
            }
            if (!table->then || entry.mask || slot + run >= LEADING || size + 2 > free_bits) continue;
            for (int bits = 0; bits < 1 << size; bits++) {
                Leading longer = leading;
                const int value = 2 * bits >> size ? bits : bits + 1 - (1 << size);
                longer.values[slot + run] = (int16_t)(value + (code->is_dc ? DC_MARK : 0));
                fill(table, table->then, codes << size | bits, known + size, slot + run + 1, longer);
            }
        }
    }
}

/* Returns its value for `table_for`. `*taken` counts the entries in use, and stays a multiple of 64. */
static uint16_t add_table(Huffman *h, size_t *taken, int index_bits, const Code *first, const Code *then) {
    const size_t start = *taken + 64 - index_bits;
    *taken += 64 + ((size_t)1 << index_bits);
    const Table table = {h->cells + start, index_bits, then};
    set(&table, 0, index_bits, (Entry){.bias = (uint16_t)(first - h->codes)}, (Leading){{0}});
    fill(&table, first, 0, 0, 0, (Leading){{0}});
    return (uint16_t)start;
}

static void repeat_pattern(Huffman *h, const uint16_t *pattern, size_t period) {
    if (period == h->period && !memcmp(h->table_for, pattern, period * sizeof *pattern)) return;
    for (size_t at = 0; at < 1 << 16; at += period)
        memcpy(h->table_for + at, pattern, MIN(period, (1 << 16) - at) * sizeof *pattern);
    h->period = period;
}

int build_huffman(Huffman *h, const Header *header) {
    const ptrdiff_t bytes = header->end - header->scan; /* a small file does not repay large tables */
    const int most_bits = bytes < 4096 ? LEAST_INDEX_BITS : bytes < 16384 ? 9 : bytes < 49152 ? 10 : MOST_INDEX_BITS;
    uint16_t pattern[64 * MAX_BLOCKS], *next = pattern, first = 0, middle = 0, last = 0;
    size_t taken = 0;
    for (int c = 0; c < header->components; c++) {
        const Component *component = header->component + c;
        if (c == 0 || component->dc != component[-1].dc || component->ac != component[-1].ac) {
            Code *dc = h->codes + 2 * c, *ac = dc + 1;
            if (!read_code(dc, component->dc, 1) || !read_code(ac, component->ac, 0)) return 0;
            first = add_table(h, &taken, MIN(most_bits, DC_BITS), dc, ac);
            middle = add_table(h, &taken, MIN(most_bits, c ? CHROMA_BITS : LUMA_BITS), ac, ac);
            /* Near a block's end, any symbol may be its last, and the next one has another code. */
            last = add_table(h, &taken, MIN(most_bits, END_BITS), ac, NULL);
        }
        for (int k = 0; k < 64 * component->across * component->down; k++)
            *next++ = k % 64 == 0 ? first : k % 64 < 64 - LEADING ? middle : last;
    }
    repeat_pattern(h, pattern, next - pattern);
    return 1;
}
