/* Crop, resize with antialiasing, pad and normalise one image in a single pass, without the GIL.
 *
 *   RGB rows --across--> a ring of planar rows, in L1 --down--> one line --store--> the batch
 *
 * The filters, the rounding between the passes and their usual order are Pillow's. The weights have fewer bits, so
 * that they fit 16-bit lanes; that moves a rare pixel by one level. The output may have any strides, which is how
 * callers flip it, rotate it or make it channels-last.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(n, step) (((n) + (step) - 1) / (step) * (step))
#define WINDOW_BYTES 128 /* the most that a pass loads at once */

/* Source pixels start..stop become `resized` pixels, the first of which lands at `offset` in the output. */
typedef struct { double start, stop; Py_ssize_t resized, offset; } Span;

typedef struct {
    Py_ssize_t begin, count; /* the outputs that show the picture; the others are padding */
    Py_ssize_t taps;         /* weights for each output: even, and filled up with zeros */
    Py_ssize_t *first;       /* the source pixel that each output's first weight applies to */
    int16_t *weights;
    int bits;                /* an output's weights add up to 1 << bits */
    struct Group *groups;    /* the same weights as AVX-512 takes them, or NULL */
} Filter;

typedef struct {
    Py_buffer view; /* [3, height, width] */
    Py_buffer table; /* for 2-byte types, the bits of each channel's 256 values */
    float scale[3], shift[3];
} Output;

typedef struct {
    const char *name;
    void (*prepare)(Filter *); /* for `across`; may be NULL */
    void (*across)(const Filter *, const uint8_t *source[2], uint8_t *planes[2], Py_ssize_t pitch);
    void (*down)(const uint8_t **rows, const int16_t *weights, Py_ssize_t taps, int bits, uint8_t *line, Py_ssize_t n);
    void (*floats)(const uint8_t *line, char *out, Py_ssize_t step, Py_ssize_t n, float scale, float shift);
} Passes;

/* ---- The passes in portable C ---- */

static inline uint8_t to_level(int32_t sum, int bits) {
    sum = (sum + (1 << (bits - 1))) >> bits;
    return (uint8_t)MAX(0, MIN(sum, 255));
}

static void across(const Filter *f, const uint8_t *source[2], uint8_t *planes[2], Py_ssize_t pitch) {
    for (int row = 0; row < 2; row++)
        for (Py_ssize_t x = 0; x < f->count; x++) {
            const uint8_t *pixel = source[row] + 3 * f->first[x];
            const int16_t *weights = f->weights + x * f->taps;
            int32_t sum[3] = {0, 0, 0};
            for (Py_ssize_t t = 0; t < f->taps; t++)
                for (int c = 0; c < 3; c++) sum[c] += weights[t] * pixel[3 * t + c];
            for (int c = 0; c < 3; c++) planes[row][c * pitch + x] = to_level(sum[c], f->bits);
        }
}

static void down(const uint8_t **rows, const int16_t *weights, Py_ssize_t taps, int bits, uint8_t *line, Py_ssize_t n) {
    for (Py_ssize_t x = 0; x < n; x += 32) {
        int32_t sum[32] = {0};
        for (Py_ssize_t t = 0; t < taps; t++)
            for (int i = 0; i < 32; i++) sum[i] += weights[t] * rows[t][x + i];
        for (int i = 0; i < 32; i++) line[x + i] = to_level(sum[i], bits);
    }
}

static void floats(const uint8_t *line, char *out, Py_ssize_t step, Py_ssize_t n, float scale, float shift) {
    for (Py_ssize_t x = 0; x < n; x++) *(float *)(out + x * step) = line[x] * scale + shift;
}

static const Passes PORTABLE = {"portable", NULL, across, down, floats};

#if defined(__x86_64__) && defined(__GNUC__)
#include "resize_avx2.h"
#if __GNUC__ >= 9 || __clang_major__ >= 9
#include "resize_avx512.h"
#endif
#else
static void finish_stores(void) {}
#endif

/* The fastest passes that this CPU runs, among those with vectors of at most so many bits. */
static const Passes *passes_within(int bits) {
#ifdef WIDEST
    if (bits >= 512 && has_avx512()) return &AVX512;
#endif
#ifdef WIDE
    if (bits >= 256 && has_avx2()) return &AVX2;
#endif
    return &PORTABLE;
}

/* ---- Weights ---- */

/* BLOCKS is bilinear for a reduced decode, whose pixels are each the mean of a block. It gives a block the triangle's
 * area over it, and narrows the triangle by the blur that the blocks add. */
enum { BILINEAR, BICUBIC, BLOCKS };

static inline double area_to(double x) {
    x = MAX(-1, MIN(x, 1));
    return x - x * fabs(x) / 2;
}

static inline double shape(double x, double pixel, int kind) {
    x = fabs(x);
    if (kind == BILINEAR) return x < 1 ? 1 - x : 0;
    if (kind == BLOCKS) return area_to(x + pixel / 2) - area_to(x - pixel / 2);
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

static int make_filter(Filter *f, Span span, Py_ssize_t outputs, int kind) {
    const double scale = (span.stop - span.start) / (double)span.resized;
    const double stretch = kind == BLOCKS ? sqrt(MAX(scale * scale - 0.75, 1.0)) : MAX(scale, 1.0), shrink = 1 / stretch;
    const double reach = kind == BILINEAR ? stretch : kind == BLOCKS ? stretch + 0.5 : 2 * stretch;
    const Py_ssize_t low = (Py_ssize_t)span.start, high = (Py_ssize_t)ceil(span.stop);
    f->begin = MAX(span.offset, 0);
    f->count = MIN(span.offset + span.resized, outputs) - f->begin;
    f->taps = ROUND_UP(MIN((Py_ssize_t)ceil(2 * reach), high - low), 2);
    f->bits = MIN(14 + ilogb(stretch), 22); /* wider filters have smaller weights, and room for more bits */
    f->first = calloc(ROUND_UP(f->count, 8), sizeof *f->first);
    f->weights = calloc(ROUND_UP(f->count, 8) * f->taps, sizeof *f->weights);
    if (!f->first || !f->weights) return 0;

    for (Py_ssize_t i = 0; i < f->count; i++) {
        const double centre = span.start + ((double)(f->begin + i - span.offset) + 0.5) * scale;
        const Py_ssize_t first = MIN(MAX((Py_ssize_t)(centre - reach + 0.5), low), high - 1);
        const Py_ssize_t taps = MIN(f->taps, high - first);
        const double left = (double)first + 0.5 - centre;
        double total = 0, running = 0.5 + (1 << 23); /* the bias keeps it positive, so that a cast rounds it */
        for (Py_ssize_t t = 0; t < taps; t++) total += shape((left + (double)t) * shrink, shrink, kind);
        const double unit = (1 << f->bits) / total;
        /* Round the running sum, not each weight: then they add up exactly, and a flat colour stays as it is. */
        for (Py_ssize_t t = 0; t < taps; t++) {
            const int32_t before = (int32_t)running;
            running += shape((left + (double)t) * shrink, shrink, kind) * unit;
            f->weights[i * f->taps + t] = (int16_t)((int32_t)running - before);
        }
        f->first[i] = first;
    }
    return 1;
}

/* ---- One image ---- */

static void store(const Passes *passes, const Output *out, int c, Py_ssize_t y, Py_ssize_t x, const uint8_t *line,
                  Py_ssize_t n) {
    if (n == 0) return;
    const Py_ssize_t *strides = out->view.strides, step = strides[2];
    char *to = (char *)out->view.buf + c * strides[0] + y * strides[1] + x * step;
    if (out->view.itemsize == 4) {
        passes->floats(line, to, step, n, out->scale[c], out->shift[c]);
    } else if (out->view.itemsize == 2) {
        const uint16_t *table = (const uint16_t *)out->table.buf + 256 * c;
        for (Py_ssize_t i = 0; i < n; i++) *(uint16_t *)(to + i * step) = table[line[i]];
    } else if (step == 1) {
        memcpy(to, line, n);
    } else {
        for (Py_ssize_t i = 0; i < n; i++) to[i * step] = (char)line[i];
    }
}

static int render(const Passes *passes, const Py_buffer *source, const Output *out, const Filter *fy, Filter *fx,
                  int padding) {
    if (passes->prepare) passes->prepare(fx);
    const Py_ssize_t height = out->view.shape[1], width = out->view.shape[2];
    const Py_ssize_t pitch = ROUND_UP(fx->count, 32), planar = 3 * pitch, depth = fy->taps + 2;
    const Py_ssize_t last = source->shape[0] - 1, stride = 3 * source->shape[1];
    const Py_ssize_t touched = stride + 3 * fx->taps + WINDOW_BYTES; /* zero weights and wide loads read past a row's end */
    uint8_t *ring = calloc((depth + 1) * planar + 2 * touched + width, 1);
    const uint8_t **rows = malloc(fy->taps * sizeof *rows);
    if (!ring || !rows) return free(ring), free((void *)rows), 0;
    uint8_t *line = ring + depth * planar, *spare = line + planar, *grey = spare + 2 * touched;
    memset(grey, padding, width);

    Py_ssize_t next = 0; /* the first source row that is not yet in the ring */
    for (Py_ssize_t y = 0; y < height; y++) {
        const Py_ssize_t i = y - fy->begin, right = fx->begin + fx->count;
        if (i < 0 || i >= fy->count) {
            for (int c = 0; c < 3; c++) store(passes, out, c, y, 0, grey, width);
            continue;
        }
        for (next = MAX(next, fy->first[i]); next < fy->first[i] + fy->taps; next += 2) {
            const uint8_t *from[2];
            uint8_t *to[2];
            for (int k = 0; k < 2; k++) {
                const Py_ssize_t at = MIN(next + k, last) * stride;
                from[k] = (const uint8_t *)source->buf + at;
                if (at + touched > source->len) from[k] = memcpy(spare + k * touched, from[k], stride);
                to[k] = ring + (next + k) % depth * planar;
            }
            passes->across(fx, from, to, pitch);
        }
        for (Py_ssize_t t = 0; t < fy->taps; t++) rows[t] = ring + (fy->first[i] + t) % depth * planar;
        passes->down(rows, fy->weights + i * fy->taps, fy->taps, fy->bits, line, planar);
        for (int c = 0; c < 3; c++) {
            store(passes, out, c, y, 0, grey, fx->begin);
            store(passes, out, c, y, fx->begin, line + c * pitch, fx->count);
            store(passes, out, c, y, right, grey, width - right);
        }
    }
    finish_stores();
    free(ring), free((void *)rows);
    return 1;
}

/* ---- Python ---- */

static int get_pixels(PyObject *array, Py_buffer *view) {
    if (PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS) < 0) return 0;
    if (view->ndim == 3 && view->itemsize == 1) return 1;
    PyErr_SetString(PyExc_ValueError, "the source must be a 3-dimensional array of bytes");
    return 0;
}

static int get_output(PyObject *array, PyObject *levels, Output *out) {
    float *a = out->scale, *b = out->shift;
    if (!PyArg_Parse(levels, "((fff)(fff)y*)", a, a + 1, a + 2, b, b + 1, b + 2, &out->table)) return 0;
    if (PyObject_GetBuffer(array, &out->view, PyBUF_STRIDED) < 0) return 0;
    const Py_ssize_t size = out->view.itemsize;
    if (out->view.ndim == 3 && out->view.shape[0] == 3 &&
        (size == 1 || size == 4 || (size == 2 && out->table.len == 3 * 256 * 2)))
        return 1;
    PyErr_SetString(PyExc_ValueError, "the output must be [3, height, width], of 1, 2 or 4 bytes a value");
    return 0;
}

static int fits(Span span, Py_ssize_t inputs, Py_ssize_t outputs) {
    return 0 <= span.start && span.start < span.stop && span.stop <= (double)inputs && span.resized > 0 &&
           outputs > 0 && span.offset < outputs && span.offset > -span.resized;
}

static PyObject *release(Py_buffer *source, Output *out) {
    PyBuffer_Release(source), PyBuffer_Release(&out->view), PyBuffer_Release(&out->table);
    if (PyErr_Occurred()) return NULL;
    Py_RETURN_NONE;
}

static PyObject *resize(PyObject *module, PyObject *args) {
    PyObject *from, *to, *levels;
    Py_buffer source = {0};
    Output out = {0};
    Span y, x;
    Filter fy = {0}, fx = {0};
    int kind, padding, vector_bits = 512, done;
    if (!PyArg_ParseTuple(args, "OOO(ddnn)(ddnn)ii|i", &from, &to, &levels, &y.start, &y.stop, &y.resized, &y.offset,
                          &x.start, &x.stop, &x.resized, &x.offset, &kind, &padding, &vector_bits) ||
        !get_pixels(from, &source) || !get_output(to, levels, &out))
        return release(&source, &out);
    const Py_ssize_t *size = out.view.shape;
    if (source.shape[2] != 3 || !fits(y, source.shape[0], size[1]) || !fits(x, source.shape[1], size[2])) {
        PyErr_SetString(PyExc_ValueError, "the spans must lie within an RGB source and reach into the output");
        return release(&source, &out);
    }
    Py_BEGIN_ALLOW_THREADS
    done = make_filter(&fy, y, size[1], kind) && make_filter(&fx, x, size[2], kind) &&
           render(passes_within(vector_bits), &source, &out, &fy, &fx, padding);
    free(fy.first), free(fy.weights), free(fx.first), free(fx.weights), free(fx.groups);
    Py_END_ALLOW_THREADS
    if (!done) PyErr_NoMemory();
    return release(&source, &out);
}

static PyObject *normalise(PyObject *module, PyObject *args) {
    PyObject *from, *to, *levels;
    Py_buffer source = {0};
    Output out = {0};
    if (!PyArg_ParseTuple(args, "OOO", &from, &to, &levels) || !get_pixels(from, &source) ||
        !get_output(to, levels, &out))
        return release(&source, &out);
    if (memcmp(source.shape, out.view.shape, 3 * sizeof *source.shape)) {
        PyErr_SetString(PyExc_ValueError, "the source and the output must have the same shape");
        return release(&source, &out);
    }
    const Passes *passes = passes_within(512);
    const Py_ssize_t height = source.shape[1], width = source.shape[2];
    Py_BEGIN_ALLOW_THREADS
    for (int c = 0; c < 3; c++)
        for (Py_ssize_t y = 0; y < height; y++)
            store(passes, &out, c, y, 0, (const uint8_t *)source.buf + (c * height + y) * width, width);
    finish_stores();
    Py_END_ALLOW_THREADS
    return release(&source, &out);
}

static PyObject *instructions(PyObject *module, PyObject *unused) {
    return PyUnicode_FromString(passes_within(512)->name);
}

static PyMethodDef methods[] = {
    {"resize", resize, METH_VARARGS, "Resize [H, W, 3] bytes into a [3, h, w] output."},
    {"normalise", normalise, METH_VARARGS, "Write [3, h, w] bytes into an output of the same shape."},
    {"instructions", instructions, METH_NOARGS, "Which passes this CPU runs."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernel", NULL, 0, methods};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModule_Create(&definition); }
