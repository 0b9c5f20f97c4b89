#include <math.h>

#include "canvas.h"

#define KEPT_BYTES (16 << 20) /* a larger buffer is freed after its picture */

/* ---- Limits ---- */

static int is_among(int32_t value, int32_t least, int32_t most) { return least <= value && value <= most; }
static int is_number(double value) { return fabs(value) <= MAX_NUMBER; }

static int is_kernel(Floats weights) {
    for (ptrdiff_t t = 0; t < weights.count; t++)
        if (!(0 <= weights.values[t] && weights.values[t] <= 1)) return 0;
    return weights.count % 2 && weights.count <= 2 * MAX_RADIUS + 1;
}

static int arguments_fit(const Operation *op) {
    switch (op->kind) {
    case CROP: return is_among(op->as.crop.beyond, CONSTANT, SYMMETRIC);
    case RESIZE:
        return is_among(op->as.resize.filter, LANCZOS, HAMMING) &&
               is_among(op->as.resize.arithmetic, AS_PILLOW, AS_RELEASE_0_1);
    case WARP:
        for (int k = 0; k < 6; k++)
            if (!is_number(op->as.warp.matrix[k])) return 0;
        return op->as.warp.filter == NEAREST || op->as.warp.filter == BILINEAR ||
               (op->as.warp.filter == BICUBIC && op->as.warp.arithmetic == AS_PILLOW);
    case ADJUST: return is_among(op->as.adjust.kind, BRIGHTNESS, BOX_BLUR) && is_number(op->as.adjust.amount);
    case CONVOLVE: return is_kernel(op->as.convolve.down) && is_kernel(op->as.convolve.across);
    default: return 1;
    }
}

int program_fits(const Program *program, const Source *source, const Output *out) {
    Size size = source->whole;
    for (const Operation *op = program->operations, *end = op + program->count; MIN(size.height, size.width) > 0;
         op++) {
        if (op == end) return size.height == out->height && size.width == out->width;
        if (!arguments_fit(op)) break;
        if (op->kind < FLIP) size = op->as.size;
        if (op->kind == TRANSPOSE) size = (Size){size.width, size.height};
    }
    return 0;
}

/* ---- Memory ---- */

static void discard_larger(Workspace *w, size_t bytes) {
    Buffer *const buffers[] = {w->planes, w->planes + 1, &w->padded, &w->scratch, &w->decoded};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        if (buffers[i]->size > bytes) discard(buffers[i]);
}

void free_workspace(Workspace *w) {
    if (w) discard_larger(w, 0), free_decoders(&w->decoders);
    free(w);
}

int replace_planes(Canvas *canvas, ptrdiff_t height, ptrdiff_t width) {
    if (MAX(height, width) > MAX_SIDE || (int64_t)height * width > MAX_PIXELS) return 0;
    const ptrdiff_t size = height * width + 1, stride = ROUND_UP(size, 64);
    uint8_t *memory = reserve(canvas->workspace->planes + (canvas->side ^= 1), 2 * stride + size);
    if (memory) canvas->now = (Planes){{memory, memory + stride, memory + 2 * stride}, height, width};
    return memory != NULL;
}

/* ---- One pass ---- */

/* What crops, flips, turns and at most one resize leave of a source. The rows and columns are the source's. */
typedef struct {
    Layout layout;
    int is_resized, is_transposed, is_mirrored[2];
} View;

/* The span that now runs down the picture, or across it. */
static Span *span_of(View *view, int is_across) {
    return is_across != view->is_transposed ? &view->layout.columns : &view->layout.rows;
}
static int *mirroring_of(View *view, int is_across) { return view->is_mirrored + (is_across != view->is_transposed); }

static void narrow(View *view, int is_across, ptrdiff_t start, ptrdiff_t count) {
    Span *span = span_of(view, is_across);
    if (*mirroring_of(view, is_across)) start = span->count - start - count;
    if (view->is_resized)
        span->skipped += start;
    else
        span->start += (double)start, span->stop = span->start + (double)count, span->resized = count;
    span->count = count;
}

static double scale_of(const Span *span) { return (span->stop - span->start) / (double)span->resized; }

static void add_resize(View *view, const Resize *op) {
    Layout *layout = &view->layout;
    for (int is_across = 0; is_across < 2; is_across++) {
        Span *span = span_of(view, is_across);
        span->count = span->resized = is_across ? op->size.width : op->size.height;
        span->is_reversed = *mirroring_of(view, is_across) && op->arithmetic != AS_RELEASE_0_1;
    }
    layout->kind = op->filter, layout->arithmetic = (Arithmetic)op->arithmetic;
    layout->down_first = !!op->down_first != view->is_transposed;
    if (op->arithmetic == AS_RELEASE_0_1 && view->is_transposed)
        layout->down_first = MIN(scale_of(&layout->rows), scale_of(&layout->columns)) < 2;
    view->is_resized = 1;
}

/* Returns 0, and changes nothing, if the operation needs more than a view. */
static int add_to_view(View *view, const Operation *op, const Operation *end) {
    const Crop *crop = &op->as.crop;
    switch (op->kind) {
    case FLIP: *mirroring_of(view, !op->as.flip.is_vertical) ^= 1; return 1;
    case TRANSPOSE: view->is_transposed ^= 1; return 1;
    case RESIZE: return !view->is_resized && (add_resize(view, &op->as.resize), 1);
    case ADJUST:
        if (op->as.adjust.kind != GREYSCALE || op->as.adjust.arithmetic != AS_PILLOW) return 0;
        return !view->is_resized && op + 1 < end && op[1].kind == RESIZE && (view->layout.is_grey = 1);
    case CROP:
        if (MIN(crop->top, crop->left) < 0 || crop->top > span_of(view, 0)->count - crop->size.height ||
            crop->left > span_of(view, 1)->count - crop->size.width)
            return 0;
        narrow(view, 0, crop->top, crop->size.height), narrow(view, 1, crop->left, crop->size.width);
        return 1;
    default: return 0;
    }
}

static Span whole_span(ptrdiff_t count) { return (Span){0, (double)count, count, 0, count, 0}; }

/* From the whole picture's pixels to those of a smaller copy. */
static void shrink_span(Span *span, int factor, int32_t held, int32_t whole) {
    const double share = factor > 1 ? 1.0 / factor : (double)held / whole;
    span->start = MIN(span->start * share, nextafter(held, 0)), span->stop = MIN(span->stop * share, held),
    span->is_reversed = 0;
}

static Outcome copy_rows(const Source *source, const Layout *layout, const Output *out, Workspace *w,
                         const Kernels *kernels) {
    const ptrdiff_t top = (ptrdiff_t)layout->rows.start, left = (ptrdiff_t)layout->columns.start, width = out->width;
    uint8_t *line = reserve(&w->scratch, 3 * (width + source->size.width + OVERRUN));
    if (!line) return NO_MEMORY;
    uint8_t *decoded = line + 3 * width;
    const Codec *codec = source->codec;
    const Region region = {top, top + out->height, left, left + width};
    Outcome outcome = codec ? codec->start(&w->decoders, source, region, kernels) : DONE;
    for (ptrdiff_t y = 0; y < out->height && outcome == DONE; y++) {
        const ptrdiff_t at = (top + y) * source->size.width + left;
        const uint8_t *lines[3];
        if (codec && !codec->row(&w->decoders, top + y, decoded)) outcome = IRREGULAR;
        if (!source->planes[0])
            kernels->loops->split(codec ? decoded + 3 * left : source->pixels + 3 * at, line, line + width,
                                  line + 2 * width, width);
        for (int c = 0; c < 3; c++) lines[c] = source->planes[0] ? source->planes[c] + at : line + c * width;
        store_row(out, y, lines, kernels);
    }
    return codec ? codec->finish(&w->decoders, outcome) : outcome;
}

static Outcome render_view(const Source *source, const View *view, Output out, Workspace *w, const Kernels *kernels) {
    Layout layout = view->layout;
    if (view->is_transposed)
        out = (Output){out.start,       out.width, out.height, {out.strides[0], out.strides[2], out.strides[1]},
                       out.value_bytes, out.values};
    for (int axis = 1; axis <= 2; axis++)
        if (view->is_mirrored[axis - 1])
            out.start += ((axis == 1 ? out.height : out.width) - 1) * out.strides[axis], out.strides[axis] *= -1;
    if (source->factor > 1 || memcmp(&source->size, &source->whole, sizeof(Size))) {
        shrink_span(&layout.rows, source->factor, source->size.height, source->whole.height);
        shrink_span(&layout.columns, source->factor, source->size.width, source->whole.width);
        if (source->factor > 1 && layout.kind == BILINEAR) layout.kind = BLOCKS;
    } else if (!view->is_resized) {
        return copy_rows(source, &layout, &out, w, kernels);
    }
    return resize(source, &w->decoders, &layout, &out, kernels);
}

/* ---- Programs ---- */

static int change_canvas(Canvas *canvas, const Operation *op) {
    static Adjustment *const ADJUSTMENTS[] = {
        [BRIGHTNESS] = brightness,
        [SOLARIZE] = solarize,
        [SOLARIZE_ADD] = solarize_add,
        [POSTERIZE] = posterize,
        [INVERT] = invert,
        [CONTRAST] = contrast,
        [AUTOCONTRAST] = autocontrast,
        [EQUALIZE] = equalize,
        [GREYSCALE] = greyscale,
        [SATURATION] = saturation,
        [HUE] = hue,
        [SHARPNESS] = sharpness,
        [BOX_BLUR] = box_blur,
        [TO_HSV] = rgb_to_hsv_planes,
        [FROM_HSV] = hsv_to_rgb_planes,
    };
    if (op->kind == LOOK_UP) return map_levels(canvas, &op->as.look_up);
    if (op->kind != ADJUST || op->as.adjust.kind >= CONTRAST) apply_tables(canvas);
    switch (op->kind) {
    case CROP: return crop(canvas, &op->as.crop);
    case PICK: return pick(canvas, &op->as.pick);
    case WARP: return warp(canvas, &op->as.warp);
    case PAINT: return paint(canvas, &op->as.paint);
    case CONVOLVE: return convolve(canvas, &op->as.convolve);
    default:
        return ADJUSTMENTS[op->as.adjust.kind](canvas, op->as.adjust.amount,
                                               op->as.adjust.arithmetic ? AS_TENSOR : AS_PILLOW);
    }
}

/* Each turn of the loop is a pass over a view, and then the operations on the canvas up to the next view. */
static Outcome run_program(Source source, const Program *program, const Output *out, Workspace *w,
                           const Kernels *kernels) {
    const Operation *op = program->operations, *end = op + program->count;
    Canvas canvas = {.workspace = w, .kernels = kernels};
    const Planes *now = &canvas.now;
    for (;;) {
        View view = {{whole_span(source.whole.height), whole_span(source.whole.width), BILINEAR}};
        while (op < end && add_to_view(&view, op, end)) op++;
        /* Rows that become columns are written a byte at a time, which is slow anywhere but in the cache. */
        if (op == end && !view.is_transposed) return render_view(&source, &view, *out, w, kernels);
        if (!replace_planes(&canvas, span_of(&view, 0)->count, span_of(&view, 1)->count)) return NO_MEMORY;
        const Output planes = {
            (char *)now->planes[0], now->height, now->width, {now->planes[1] - now->planes[0], now->width, 1}, 1};
        const Outcome outcome = render_view(&source, &view, planes, w, kernels);
        if (outcome != DONE) return outcome;
        for (; op < end && op->kind != RESIZE && op->kind != FLIP && op->kind != TRANSPOSE; op++)
            if (!change_canvas(&canvas, op)) return NO_MEMORY;
        apply_tables(&canvas);
        const Size size = {(int32_t)now->height, (int32_t)now->width};
        source = (Source){
            .planes = {now->planes[0], now->planes[1], now->planes[2]}, .size = size, .whole = size, .factor = 1};
    }
}

Outcome run_programs(const Source *given, const Program *programs, const Output *outputs, ptrdiff_t views, Workspace *w,
                     const Kernels *kernels) {
    Source source = *given;
    Outcome outcome = DONE;
    if (source.codec && views > 1) {
        uint8_t *pixels = reserve(&w->decoded, (size_t)3 * source.size.height * source.size.width);
        outcome = pixels ? decode_picture(&w->decoders, &source, pixels, kernels) : NO_MEMORY;
        source.pixels = pixels, source.codec = NULL;
    }
    for (ptrdiff_t i = 0; i < views && outcome == DONE; i++)
        outcome = run_program(source, programs + i, outputs + i, w, kernels);
    if (kernels->finish_floats) kernels->finish_floats();
    discard_larger(w, KEPT_BYTES);
    return outcome;
}
