#include "kernels.h"

#define CHUNK 480 /* pixels at once; a multiple of PERIOD */

/* Every `step`th element, from `first` on. */
static void set_elements(Formula *formula, int first, int step, double gain, float mean, double deviation) {
    const float high = (float)(1.0 / deviation), low = (float)(1.0 / deviation - high);
    formula->gain_high = (float)gain, formula->gain_low = (float)(gain - formula->gain_high);
    for (int at = first; at < PERIOD; at += step)
        formula->mean[at] = mean, formula->high[at] = high, formula->low[at] = low;
}

void try_formulas(Values *values, double gain, const float means[3], const double deviations[3],
                  const Kernels *kernels) {
    uint8_t levels[256];
    float found[3][256];
    if (!kernels->floats) return;
    for (int level = 0; level < 256; level++) levels[level] = (uint8_t)level;
    for (int c = 0; c < 3; c++) {
        set_elements(values->channels + c, 0, 1, gain, means[c], deviations[c]);
        set_elements(&values->interleaved, c, 3, gain, means[c], deviations[c]);
        kernels->floats(levels, found[c], 256, values->channels + c);
    }
    values->has_formulas = !memcmp(found, values->table, sizeof found);
}

/* Levels from `x` up to `n` of one channel, one by one. */
static void store_from_table(const Output *out, int c, const uint8_t *line, char *to, ptrdiff_t step, ptrdiff_t x,
                             ptrdiff_t n) {
    if (out->value_bytes == 4) {
        const float *table = (const float *)out->values->table + 256 * c;
        for (; x < n; x++) *(float *)(to + x * step) = table[line[x]];
    } else if (out->value_bytes == 2) {
        const uint16_t *table = (const uint16_t *)out->values->table + 256 * c;
        for (; x < n; x++) *(uint16_t *)(to + x * step) = table[line[x]];
    } else {
        for (; x < n; x++) to[x * step] = (char)line[x];
    }
}

/* With vectors, if the layout allows. Returns how many pixels it has written. */
static ptrdiff_t store_vectors(const Output *out, const uint8_t *const lines[3], char *to, ptrdiff_t step, ptrdiff_t n,
                               const Kernels *kernels) {
    const int bytes = out->value_bytes, is_interleaved = step == 3 * bytes && out->strides[0] == bytes;
    if (bytes == 1 && step == 3 && out->strides[0] == -1) /* BGR */
        return kernels->loops->join(lines[2], lines[1], lines[0], (uint8_t *)to - 2, n), n;
    if (!(bytes == 1 || (bytes == 4 && out->values->has_formulas)) || !(is_interleaved || step == bytes)) return 0;
    if (bytes == 4) n -= n % 16;
    if (is_interleaved) {
        uint8_t joined[3 * CHUNK];
        kernels->loops->join(lines[0], lines[1], lines[2], bytes == 1 ? (uint8_t *)to : joined, n);
        if (bytes == 4) kernels->floats(joined, (float *)to, 3 * n, &out->values->interleaved);
        return n;
    }
    for (int c = out->strides[0] ? 0 : 2; c < 3; c++, to += out->strides[0]) {
        if (bytes == 1)
            memcpy(to, lines[c], n);
        else
            kernels->floats(lines[c], (float *)to, n, out->values->channels + c);
    }
    return n;
}

void store_row(const Output *out, ptrdiff_t y, const uint8_t *const lines[3], const Kernels *kernels) {
    const int is_mirrored = out->strides[2] < 0;
    const ptrdiff_t width = out->width, step = is_mirrored ? -out->strides[2] : out->strides[2];
    char *to = out->start + y * out->strides[1] - is_mirrored * (width - 1) * step;
    for (ptrdiff_t x = 0; x < width; x += CHUNK) {
        const ptrdiff_t n = MIN(CHUNK, width - x);
        uint8_t reversed[3][CHUNK];
        const uint8_t *from[3];
        for (int c = 0; c < 3; c++) {
            if (is_mirrored) kernels->loops->reverse(lines[c] + width - x - n, reversed[c], n);
            from[c] = is_mirrored ? reversed[c] : lines[c] + x;
        }
        const ptrdiff_t done = store_vectors(out, from, to + x * step, step, n, kernels);
        for (int c = 0; c < 3 && done < n; c++)
            store_from_table(out, c, from[c], to + x * step + c * out->strides[0], step, done, n);
    }
}
