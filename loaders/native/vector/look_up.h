/* A table of 256 bytes, as sixteen tables that a shuffle can take. */

static TARGET void look_up(uint8_t *levels, const uint8_t table[256], ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        Vector places = load_vector(levels + i), found = splat16(0);
        UNROLLED for (int k = 0; k < 16; k++, places = subtract8(places, splat16(0x1010)))
            found = either(found, shuffle8_below_16(each_part(table + 16 * k), places));
        store_vector(levels + i, found);
    }
    for (; i < n; i++) levels[i] = table[levels[i]];
}
