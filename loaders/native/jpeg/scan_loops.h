/* One scan's part of a row of a progressive JPEG. It is plain C, which each file in cpu/ compiles for itself. */
#pragma once
#include "lanes.h"
#include "progressive.h"

/* ---- Bits. Between two symbols, the reader holds at least 16, so a look-up need not wait for the next load. ---- */

ALWAYS_INLINE int count_ones(uint64_t bits) {
#ifdef __GNUC__
    return __builtin_popcountll(bits);
#else
    int ones = 0;
    for (; bits; bits &= bits - 1) ones++;
    return ones;
#endif
}

/* To 56 bits or more. */
ALWAYS_INLINE void fill_window(BitReader *r) {
    r->window |= load_big_endian(r->byte) >> r->count;
    r->byte += (63 - r->count) >> 3, r->count |= 56;
}

ALWAYS_INLINE void skip_bits(BitReader *r, int count) { r->window <<= count, r->count -= count; }

ALWAYS_INLINE uint64_t take_bits(BitReader *r, int count) {
    const uint64_t bits = r->window >> 1 >> (63 - count);
    return skip_bits(r, count), bits;
}

/* Up to 63 of them, with at least 16 left afterwards, given that the window holds 39. */
ALWAYS_INLINE uint64_t take_many_bits(BitReader *r, int count) {
    if (!RARELY(count > 23)) return take_bits(r, count);
    const uint64_t first = take_bits(r, 23);
    fill_window(r);
    return first << (count - 23) | take_bits(r, count - 23);
}

/* It leaves the symbol's bits in the window, which it fills. */
ALWAYS_INLINE Symbol peek_symbol(BitReader *r, const SymbolTable *table) {
    assert(r->count >= 16);
    const Symbol symbol = table->quick[r->window >> (64 - QUICK_BITS)];
    fill_window(r);
    return RARELY(!symbol.bits) ? long_symbol(table, r->window) : symbol;
}

ALWAYS_INLINE int take_value(BitReader *r, Symbol symbol) {
    const uint64_t top = r->window << symbol.code_bits;
    skip_bits(r, symbol.bits);
    return (int)(top >> 1 >> (63 - symbol.size)) - (((1 << symbol.size) - 1) & ((int)(top >> 63) - 1));
}

/* The blocks that an end of band stands for, this one included. */
ALWAYS_INLINE unsigned take_run(BitReader *r, Symbol symbol) {
    skip_bits(r, symbol.code_bits);
    return (1u << symbol.run) + (unsigned)take_bits(r, symbol.run);
}

/* ---- One block. Each returns 0 if it is irregular. ---- */

ALWAYS_INLINE int first_dc(BitReader *r, Scan *s, int i, int16_t *block) {
    const Symbol symbol = peek_symbol(r, s->tables + i);
    const int value = (s->dc[i] += take_value(r, symbol)) * (1 << s->header.low);
    *block = (int16_t)value;
    return !symbol.run && *block == value;
}

ALWAYS_INLINE int refine_dc(BitReader *r, const Scan *s, int16_t *block) {
    fill_window(r);
    *block |= (int16_t)(take_bits(r, 1) << s->header.low);
    return 1;
}

ALWAYS_INLINE int first_ac(BitReader *r, Scan *s, int16_t *block, uint64_t *nonzero) {
    if (s->empty_blocks) return s->empty_blocks--, 1;
    const int last = s->header.last, unit = 1 << s->header.low;
    uint64_t found = *nonzero;
    int k = s->header.first;
    do {
        const Symbol symbol = peek_symbol(r, s->tables);
        if (!symbol.size && symbol.run < 15) return s->empty_blocks = take_run(r, symbol) - 1, *nonzero = found, 1;
        k += symbol.run;
        block[k & 63] = (int16_t)(take_value(r, symbol) * unit), found |= (uint64_t)(symbol.size > 0) << (k & 63);
    } while (++k <= last);
    *nonzero = found;
    return k == last + 1;
}

/* Returns their count. `places` has room for 64. */
ALWAYS_INLINE int list_set_bits(const Progressive *p, uint64_t bits, uint8_t *places) {
    int count = 0;
    UNROLLED for (int byte = 0; byte < 8; byte++) {
        const unsigned eight = bits >> 8 * byte & 255;
        uint64_t found;
        memcpy(&found, p->set_bits[eight], 8);
        found += byte * UINT64_C(0x0808080808080808);
        memcpy(places + count, &found, 8);
        count += count_ones(eight);
    }
    return count;
}

/* A symbol's run counts only the zeros, and a bit follows for each other coefficient that it passes. With the zeros'
 * places listed, neither takes a loop. The bits are gathered, and applied only to a block that is wanted. */
ALWAYS_INLINE int refine_ac(BitReader *r, const Progressive *p, Scan *s, int16_t *block, uint64_t *nonzero,
                            int is_wanted) {
    const int last = s->header.last, unit = 1 << s->header.low;
    int k = s->header.first;
    const uint64_t band = (UINT64_MAX << k) & (UINT64_MAX >> (63 - last));
    uint64_t known = *nonzero & band, corrections = 0;
    if (!s->empty_blocks) {
        uint8_t zeros[64];
        uint64_t found = *nonzero;
        const int count = list_set_bits(p, band ^ known, zeros);
        int passed = 0;
        do {
            const Symbol symbol = peek_symbol(r, s->tables);
            if (!symbol.size && symbol.run < 15) {
                s->empty_blocks = take_run(r, symbol);
                break;
            }
            if (RARELY((passed += symbol.run) >= count)) return 0;
            const int place = zeros[passed++], others = place - k - symbol.run;
            const int sign = 2 * (int)(r->window << symbol.code_bits >> 63) - 1;
            block[place] = (int16_t)(sign * symbol.size * unit), found |= (uint64_t)symbol.size << place;
            skip_bits(r, symbol.bits);
            corrections = corrections << others | take_many_bits(r, others);
            k = place + 1;
        } while (k <= last);
        *nonzero = found;
    }
    if (s->empty_blocks) {
        const int others = count_ones(known >> k);
        s->empty_blocks--, fill_window(r);
        corrections = corrections << others | take_many_bits(r, others);
    }
    if (!is_wanted || !corrections) return 1;
    for (corrections <<= 64 - count_ones(known); known; known &= known - 1, corrections <<= 1) {
        int16_t *value = block + trailing_zeros(known);
        const int negative = -(*value < 0), change = unit & -(int)(corrections >> 63);
        *value = (int16_t)(*value + ((change ^ negative) - negative));
    }
    return 1;
}

/* ---- One row ---- */

/* After each MCU. The padding allows for one that runs past the data. */
ALWAYS_INLINE int count_mcu(BitReader *r, Scan *s) {
    if (RARELY(r->byte > s->end + 8)) return 0;
    if (!RARELY(--s->left_in_interval == 0)) return 1;
    s->reader = *r;
    if (!ends_interval(s)) return 0;
    if (s->left) enter_interval(s), *r = s->reader, fill_window(r);
    return 1;
}

ALWAYS_INLINE size_t first_block_of(const Header *h, int c) {
    size_t blocks = 0;
    while (c--) blocks += h->component[c].across * h->component[c].down;
    return blocks;
}

ALWAYS_INLINE int run_interleaved(BitReader *r, const Progressive *p, Scan *s) {
    const Header *h = p->header;
    for (size_t column = 0; column < h->mcu_columns; column++) {
        for (int i = 0; i < s->header.components; i++) {
            const int c = s->header.component[i];
            int16_t *block = p->coefficients + 64 * (column * h->blocks + first_block_of(h, c));
            for (int left = h->component[c].across * h->component[c].down; left; left--, block += 64)
                if (!(s->header.high ? refine_dc(r, s, block) : first_dc(r, s, i, block))) return 0;
        }
        if (!count_mcu(r, s)) return 0;
    }
    return 1;
}

ALWAYS_INLINE int run_alone(BitReader *r, const Progressive *p, Scan *s, int is_ac, int refines) {
    const Header *h = p->header;
    const int c = *s->header.component, paired = h->component[c].across - 1, down = h->component[c].down;
    const size_t columns = block_columns(h, c), rows = MIN((size_t)down, block_rows(h, c) - p->next_row * down);
    for (size_t y = 0, first = first_block_of(h, c); y < rows; y++, first += paired + 1)
        for (size_t x = 0; x < columns; x++) {
            const size_t mcu = x >> paired, at = first + mcu * h->blocks + (x & paired);
            int16_t *block = p->coefficients + 64 * at;
            const int is_regular =
                is_ac     ? refines ? refine_ac(r, p, s, block, p->nonzero + at, mcu - p->left < p->right - p->left)
                                    : first_ac(r, s, block, p->nonzero + at)
                    : refines ? refine_dc(r, s, block)
                          : first_dc(r, s, 0, block);
            if (!is_regular || !count_mcu(r, s)) return 0;
        }
    return 1;
}

ALWAYS_INLINE int run_any_scan(const Progressive *p, Scan *s) {
    BitReader r = s->reader;
    fill_window(&r);
    const int is_regular = s->header.components > 1 ? run_interleaved(&r, p, s)
                           : !s->header.first       ? run_alone(&r, p, s, 0, s->header.high)
                           : s->header.high         ? run_alone(&r, p, s, 1, 1)
                                                    : run_alone(&r, p, s, 1, 0);
    s->reader = r;
    return is_regular;
}
