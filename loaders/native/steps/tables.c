/* Steps that map each level to another. Neighbouring ones are merged into one table for each channel. */
#include "canvas.h"

void apply_tables(Canvas *canvas) {
    const Planes *p = &canvas->now;
    for (int c = 0; canvas->has_tables && c < 3; c++)
        canvas->kernels->look_up(p->planes[c], canvas->tables[c], p->height * p->width);
    canvas->has_tables = 0;
}

/* The tables so far, for a step to map further. */
static uint8_t *open_tables(Canvas *canvas) {
    uint8_t *levels = (uint8_t *)canvas->tables;
    for (int i = 0; !canvas->has_tables && i < 3 * 256; i++) levels[i] = (uint8_t)i;
    canvas->has_tables = 1;
    return levels;
}

#define MAP_EACH(level, result)                                                         \
    for (uint8_t *at = open_tables(canvas), *end = at + 3 * 256, level; at < end; at++) \
    level = *at, *at = (uint8_t)(result)

int map_levels(Canvas *canvas, const LookUp *op) {
    uint8_t *levels = open_tables(canvas);
    for (int i = 0; i < 3 * 256; i++) levels[i] = op->tables[i / 256 * 256 + levels[i]];
    return 1;
}

int brightness(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const float factor = (float)amount;
    MAP_EACH(level, to_byte(factor * level));
    return 1;
}

int solarize(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const double threshold = arithmetic == AS_TENSOR ? (float)amount : amount;
    MAP_EACH(level, level < threshold ? level : 255 - level);
    return 1;
}

int solarize_add(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const int added = to_byte(amount);
    MAP_EACH(level, level < 128 ? MIN(level + added, 255) : level);
    return 1;
}

int posterize(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const int kept = 0xFF00 >> MIN(to_byte(amount), 8);
    MAP_EACH(level, level & kept);
    return 1;
}

int invert(Canvas *canvas, double amount, Arithmetic arithmetic) {
    MAP_EACH(level, 255 - level);
    return 1;
}

/* ---- These look at the pixels, so earlier tables have been applied. Later ones still merge with theirs. ---- */

int contrast(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const Planes *p = &canvas->now;
    const ptrdiff_t n = p->height * p->width;
    uint8_t *grey = reserve(&canvas->workspace->scratch, n);
    if (!grey) return 0;
    const double mean = (double)canvas->kernels->loops->grey(p->planes, grey, n, arithmetic) / (double)n;
    const float factor = (float)amount, rest = (float)(1 - amount), base = (float)(int)(mean + 0.5);
    if (arithmetic == AS_PILLOW)
        MAP_EACH(level, to_byte(base + factor * (level - base)));
    else
        MAP_EACH(level, to_byte((float)(factor * level + (double)(float)mean * rest)));
    return 1;
}

int autocontrast(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const Planes *p = &canvas->now;
    for (int c = 0; c < 3; c++) {
        uint8_t *table = open_tables(canvas) + 256 * c;
        int least, most;
        canvas->kernels->loops->extremes(p->planes[c], p->height * p->width, &least, &most);
        if (least == most) continue;
        const double scale = 255.0 / (most - least);
        const float step = (float)(most - least) * (1 / 255.0f);
        for (int level = least; level <= most; level++)
            table[level] =
                to_byte(arithmetic == AS_TENSOR ? (float)(level - least) / step : level * scale - least * scale);
    }
    return 1;
}

/* Into four histograms, since neighbours are often equal and would wait for each other's counts. */
static void count_levels(const uint8_t *levels, ptrdiff_t n, uint32_t counts[256]) {
    uint32_t parts[4][256] = {{0}};
    ptrdiff_t i = 0;
    for (; i + 4 <= n; i += 4) UNROLLED
        for (int k = 0; k < 4; k++) parts[k][levels[i + k]]++;
    for (; i < n; i++) parts[0][levels[i]]++;
    for (int level = 0; level < 256; level++)
        counts[level] = parts[0][level] + parts[1][level] + parts[2][level] + parts[3][level];
}

int equalize(Canvas *canvas, double amount, Arithmetic arithmetic) {
    const ptrdiff_t n = canvas->now.height * canvas->now.width;
    for (int c = 0; c < 3; c++) {
        uint8_t *table = open_tables(canvas) + 256 * c;
        uint32_t counts[256], most = 255;
        count_levels(canvas->now.planes[c], n, counts);
        while (!counts[most]) most--;
        const uint32_t step = ((uint32_t)n - counts[most]) / 255;
        for (uint32_t level = 0, below = step / 2; step && level <= most; below += counts[level++])
            table[level] = (uint8_t)MIN(below / step, 255);
    }
    return 1;
}
