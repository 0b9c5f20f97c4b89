#include <math.h>

#include "canvas.h"

#define KEPT_BYTES (16 << 20) /* a larger buffer is freed after its picture */
#define MAX_ARGUMENT 4294967296.0

enum { SETS_SIZE = 1, MAPS_LEVELS = 2 };
struct Kind { const char *name; int arguments, flags; Step *step; };

/* `run_program` does the work of the first two itself. A resize takes height, width, filter, and whether it goes down first. */
static const struct Kind KINDS[] = {
    {"resize", 4, SETS_SIZE, NULL},
    {"erase", 11, 0, NULL},
    {"crop", 8, SETS_SIZE, crop},
    {"flip_columns", 0, 0, flip_columns},
    {"flip_rows", 0, 0, flip_rows},
    {"paint", 7, 0, paint},
    {"pick", 3, SETS_SIZE, pick},
    {"warp_as_pillow", 12, SETS_SIZE, warp_as_pillow},
    {"warp_as_tensor", 14, SETS_SIZE, warp_as_tensor},
    {"brightness", 1, MAPS_LEVELS, brightness},
    {"solarize", 2, MAPS_LEVELS, solarize},
    {"solarize_add", 1, MAPS_LEVELS, solarize_add},
    {"posterize", 1, MAPS_LEVELS, posterize},
    {"invert", 0, MAPS_LEVELS, invert},
    {"contrast", 2, 0, contrast},
    {"autocontrast", 1, 0, autocontrast},
    {"equalize", 0, 0, equalize},
    {"greyscale", 1, 0, greyscale},
    {"saturation", 2, 0, saturation},
    {"hue", 2, 0, hue},
    {"sharpness", 2, 0, sharpness},
    {"gaussian_blur", 3, 0, gaussian_blur},
    {"box_blur", 1, 0, box_blur},
};
#define RESIZE (&KINDS[0])
#define ERASE (&KINDS[1])

const struct Kind *find_kind(const char *name, ptrdiff_t count) {
    for (size_t i = 0; i < sizeof KINDS / sizeof *KINDS; i++)
        if (KINDS[i].arguments == count && !strcmp(KINDS[i].name, name)) return KINDS + i;
    return NULL;
}

static int size_fits(double height, double width) {
    return 1 <= MIN(height, width) && MAX(height, width) <= MAX_SIDE && height * width <= MAX_PIXELS;
}

int program_fits(const Program *program, const Source *source, const Output *out) {
    double height = (double)source->height, width = (double)source->width;
    for (ptrdiff_t i = 0; i < program->count && size_fits(height, width); i++) {
        const Operation *op = program->operations + i;
        for (int k = 0; k < op->kind->arguments; k++)
            if (!(fabs(op->arguments[k]) <= MAX_ARGUMENT)) return 0;
        if (op->kind == ERASE ? out->value_bytes != 4 : i && op[-1].kind == ERASE) return 0;
        if (op->kind->flags & SETS_SIZE) height = floor(op->arguments[0]), width = floor(op->arguments[1]);
    }
    return size_fits(height, width) && height == out->height && width == out->width;
}

/* ---- Memory ---- */

static void discard_larger(Workspace *w, size_t bytes) {
    Buffer *const buffers[] = {w->planes, w->planes + 1, &w->rgb, &w->scratch, &w->decoded};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        if (buffers[i]->size > bytes) discard(buffers[i]);
}

void free_workspace(Workspace *w) {
    if (w) discard_larger(w, 0), free_decoder(w->decoder);
    free(w);
}

int replace_planes(Canvas *canvas, ptrdiff_t height, ptrdiff_t width) {
    const ptrdiff_t size = height * width + 1, stride = ROUND_UP(size, 64);
    uint8_t *memory = reserve(canvas->workspace->planes + (canvas->side ^= 1), 2 * stride + size);
    if (memory) canvas->now = (Planes){{memory, memory + stride, memory + 2 * stride}, height, width};
    return memory != NULL;
}

/* ---- The first pass ---- */

/* What crops, flips and at most one resize leave of one axis. */
typedef struct { Span span; ptrdiff_t size; int mirrored; } Axis;
typedef struct { Axis rows, columns; const Operation *resize; } View;

static int lies_within(const Axis *axis, double size, double start) { return start >= 0 && floor(start) + floor(size) <= axis->size; }

static void narrow(Axis *axis, ptrdiff_t size, ptrdiff_t start, int is_resized) {
    if (axis->mirrored) start = axis->size - start - size;
    if (is_resized) axis->span.offset -= start;
    else axis->span = (Span){axis->span.start + (double)start, axis->span.start + (double)(start + size), size, 0};
    axis->size = size;
}

/* Returns the first operation that the view cannot take in. */
static const Operation *gather_view(View *view, const Source *source, const Operation *op, const Operation *end) {
    Axis *rows = &view->rows, *columns = &view->columns;
    *view = (View){{{0, (double)source->height, source->height, 0}, source->height, 0}, {{0, (double)source->width, source->width, 0}, source->width, 0}, NULL};
    for (; op < end; op++) {
        const double *a = op->arguments;
        if (op->kind->step == flip_rows) {
            rows->mirrored ^= 1;
        } else if (op->kind->step == flip_columns) {
            columns->mirrored ^= 1;
        } else if (op->kind->step == crop && lies_within(rows, a[0], a[2]) && lies_within(columns, a[1], a[3])) {
            narrow(rows, (ptrdiff_t)a[0], (ptrdiff_t)a[2], !!view->resize), narrow(columns, (ptrdiff_t)a[1], (ptrdiff_t)a[3], !!view->resize);
        } else if (op->kind == RESIZE && !view->resize) {
            view->resize = op;
            rows->size = rows->span.resized = (ptrdiff_t)a[0], columns->size = columns->span.resized = (ptrdiff_t)a[1];
        } else {
            break;
        }
    }
    return op;
}

/* A view without a resize. */
static Outcome copy_view(const Source *source, const View *view, const Output *out, Workspace *w, const Kernels *kernels) {
    const ptrdiff_t top = (ptrdiff_t)view->rows.span.start, left = (ptrdiff_t)view->columns.span.start, width = out->width;
    uint8_t *line = reserve(&w->scratch, 3 * (width + source->width + OVERRUN));
    if (!line) return NO_MEMORY;
    uint8_t *decoded = line + 3 * width;
    Outcome outcome = DONE;
    if (source->header) outcome = start_decoding(w->decoder, source->header, 1, (Region){top, top + out->height, left, left + width}, kernels);
    for (ptrdiff_t y = 0; y < out->height && outcome == DONE; y++) {
        if (source->header && !decode_row(w->decoder, top + y, decoded)) outcome = IRREGULAR;
        const uint8_t *row = source->header ? decoded : source->pixels + 3 * (top + y) * source->width;
        kernels->loops->split(row + 3 * left, line, line + width, line + 2 * width, width);
        for (int c = 0; c < 3; c++) store_row(kernels, out, c, y, 0, line + c * width, width);
    }
    return source->header ? finish_decoding(w->decoder, outcome) : outcome;
}

static Outcome render_view(const Source *source, const View *view, Output out, Workspace *w, const Kernels *kernels) {
    if (view->rows.mirrored) mirror(&out, 1);
    if (view->columns.mirrored) mirror(&out, 2);
    if (!view->resize) return copy_view(source, view, &out, w, kernels);
    const double *a = view->resize->arguments;
    const Layout layout = {view->rows.span, view->columns.span, a[2] == BICUBIC ? BICUBIC : BILINEAR, .down_first = a[3] != 0};
    return source->header ? resize_jpeg(w->decoder, source->header, 1, &layout, &out, kernels)
                          : resize_pixels(source->pixels, source->height, source->width, &layout, &out, kernels);
}

/* ---- Programs ---- */

static Output as_output(const Planes *p) {
    return (Output){(char *)p->planes[0], p->height, p->width, {p->planes[1] - p->planes[0], p->width, 1}, .value_bytes = 1};
}

/* Each turn of the loop is a first pass, and then the steps up to the next resize. */
static Outcome run_passes(Source source, const Operation *op, const Operation *end, const Output *out, Canvas *canvas) {
    const Kernels *kernels = canvas->kernels;
    const Planes *now = &canvas->now;
    for (;;) {
        View view;
        op = gather_view(&view, &source, op, end);
        if (op == end) return render_view(&source, &view, *out, canvas->workspace, kernels);
        if (!replace_planes(canvas, view.rows.size, view.columns.size)) return NO_MEMORY;
        const Outcome outcome = render_view(&source, &view, as_output(now), canvas->workspace, kernels);
        if (outcome != DONE) return outcome;
        for (; op < end && op->kind != RESIZE; op++) {
            if (!(op->kind->flags & MAPS_LEVELS)) apply_tables(canvas);
            if (!op->kind->step(canvas, op->arguments)) return NO_MEMORY;
        }
        apply_tables(canvas);
        if (op == end) break;
        uint8_t *rgb = reserve(&canvas->workspace->rgb, 3 * now->height * now->width);
        if (!rgb) return NO_MEMORY;
        kernels->loops->join(now->planes[0], now->planes[1], now->planes[2], rgb, now->height * now->width);
        source = (Source){rgb, NULL, now->height, now->width};
    }
    for (int c = 0; c < 3; c++)
        for (ptrdiff_t y = 0; y < now->height; y++) store_row(kernels, out, c, y, 0, now->planes[c] + y * now->width, now->width);
    return DONE;
}

static Outcome run_program(const Source *source, const Program *program, const Output *out, Workspace *w, const Kernels *kernels) {
    const Operation *end = program->operations + program->count, *erasing = end;
    while (erasing > program->operations && erasing[-1].kind == ERASE) erasing--;
    Canvas canvas = {.workspace = w, .kernels = kernels};
    const Outcome outcome = run_passes(*source, program->operations, erasing, out, &canvas);
    if (kernels->finish_floats) kernels->finish_floats();
    for (; erasing < end; erasing++) erase(out, erasing->arguments, kernels);
    return outcome;
}

Outcome run_programs(const Source *given, const Program *programs, const Output *outputs, ptrdiff_t views, Workspace *w,
                     const Kernels *kernels) {
    Source source = *given;
    Outcome outcome = DONE;
    if (source.header && views > 1) {
        uint8_t *pixels = reserve(&w->decoded, 3 * source.height * source.width);
        outcome = pixels ? decode_picture(w->decoder, source.header, 1, pixels, kernels) : NO_MEMORY;
        source.pixels = pixels, source.header = NULL;
    }
    for (ptrdiff_t i = 0; i < views && outcome == DONE; i++) outcome = run_program(&source, programs + i, outputs + i, w, kernels);
    discard_larger(w, KEPT_BYTES);
    return outcome;
}
