/* _kernel.run: reads the programs for many pictures from Python, and then runs them all without the GIL.
 *
 * It takes many in one call, because the interpreter runs several times slower just after a picture has been through
 * the caches.
 */
#include "binding.h"

/* ---- Operations ---- */

/* By the name of the Python class: a letter for each field of its struct, and brackets around a tuple. */
static const struct {
    const char *name, *fields;
} OPERATIONS[] = {
    [CROP] = {"Crop", "((ii)iii(iii))"},
    [RESIZE] = {"Resize", "((ii)iii)"},
    [PICK] = {"Pick", "((ii)i)"},
    [WARP] = {"Warp", "((ii)ii(dddddd)(iii)ii)"},
    [FLIP] = {"Flip", "(i)"},
    [TRANSPOSE] = {"Transpose", "()"},
    [PAINT] = {"Paint", "(ii(ii)(iii))"},
    [ADJUST] = {"Adjust", "(idi)"},
    [LOOK_UP] = {"LookUp", "(t)"},
    [CONVOLVE] = {"Convolve", "(ff)"},
};

typedef struct {
    const char *field;
    char *start;
    size_t offset;
} Cursor;

/* Where the compiler has put the struct's next field. */
#define NEXT(cursor, Type)                                                                                        \
    (*(Type *)((cursor)->start + ((cursor)->offset = ROUND_UP((cursor)->offset, _Alignof(Type)) + sizeof(Type)) - \
               sizeof(Type)))

static int get_field(PyObject *value, Cursor *cursor) {
    const char letter = *cursor->field++;
    if (letter == 'i') {
        const long number = PyLong_AsLong(value);
        NEXT(cursor, int32_t) = (int32_t)number;
        return !PyErr_Occurred() &&
               ((-MAX_NUMBER < number && number < MAX_NUMBER) || refuse("each number must be within the limit"));
    }
    if (letter == 'd') return NEXT(cursor, double) = PyFloat_AsDouble(value), !PyErr_Occurred();
    if (letter == 't') {
        if (!PyBytes_Check(value) || PyBytes_Size(value) != 3 * 256) return refuse("tables must be 3 x 256 bytes");
        return NEXT(cursor, const uint8_t *) = (const uint8_t *)PyBytes_AsString(value), 1;
    }
    if (letter == 'f') {
        if (!PyBytes_Check(value)) return refuse("weights must be the bytes of floats");
        NEXT(cursor, Floats) = (Floats){(const float *)PyBytes_AsString(value), PyBytes_Size(value) / sizeof(float)};
        return 1;
    }
    const Py_ssize_t count = PyTuple_Check(value) ? PyTuple_Size(value) : -1; /* a tuple keeps its weights alive */
    Py_ssize_t at = 0;
    for (; at < count && *cursor->field != ')'; at++)
        if (!get_field(PyTuple_GetItem(value, at), cursor)) return 0;
    return (at == count && *cursor->field++ == ')') || refuse("each operation must have its own fields");
}

static int get_operation(PyObject *given, Operation *op) {
    PyObject *name = PyObject_GetAttr((PyObject *)Py_TYPE(given), name_attribute);
    if (!name) return 0;
    for (op->kind = CROP; op->kind < CONVOLVE && PyUnicode_CompareWithASCIIString(name, OPERATIONS[op->kind].name);)
        op->kind++;
    const int is_known = !PyUnicode_CompareWithASCIIString(name, OPERATIONS[op->kind].name);
    Py_DECREF(name);
    return is_known ? get_field(given, &(Cursor){OPERATIONS[op->kind].fields, (char *)&op->as, 0})
                    : refuse("a program must hold operations");
}

static int get_program(PyObject *tuple, Program *program) {
    if (!PyTuple_Check(tuple)) return refuse("each program must be a tuple");
    Operation *operations = allocate(PyTuple_Size(tuple), sizeof *operations);
    *program = (Program){operations, PyTuple_Size(tuple)};
    for (Py_ssize_t i = 0; operations && i < program->count; i++)
        if (!get_operation(PyTuple_GetItem(tuple, i), operations + i)) return 0;
    return operations != NULL;
}

/* ---- Outputs ---- */

/* One view's images. */
typedef struct {
    Py_buffer array, table;
    Values values;
    Output first;
} Batch;

static int get_batch(PyObject *pair, Batch *b, const Kernels *kernels) {
    PyObject *array, *formula;
    double divisor, factor, deviations[3];
    float means[3];
    if (!PyArg_Parse(pair, "(O(y*O))", &array, &b->table, &formula) ||
        PyObject_GetBuffer(array, &b->array, PyBUF_STRIDED) < 0)
        return 0;
    const Py_ssize_t size = b->array.itemsize, *shape = b->array.shape, *strides = b->array.strides;
    if (b->array.ndim != 4 || shape[1] != 3 ||
        !(size == 1 || ((size == 2 || size == 4) && b->table.len == 3 * 256 * size)))
        return refuse("the output must be [images, 3, height, width], of bytes or of the table's values");
    b->values.table = b->table.buf;
    b->first = (Output){b->array.buf, shape[2], shape[3], {strides[1], strides[2], strides[3]}, (int)size, &b->values};
    if (size != 4 || formula == Py_None) return 1;
    if (!PyArg_Parse(formula, "(dd(fff)(ddd))", &divisor, &factor, means, means + 1, means + 2, deviations,
                     deviations + 1, deviations + 2))
        return 0;
    /* A deviation is either a float, as torch rounds it, or the reciprocal of one. */
    const double rounded[3] = {(float)deviations[0], (float)deviations[1], (float)deviations[2]};
    try_formulas(&b->values, factor / divisor, means, rounded, kernels);
    if (!b->values.has_formulas) try_formulas(&b->values, factor / divisor, means, deviations, kernels);
    return 1;
}

/* ---- Pictures ---- */

/* One picture. Its programs and its outputs are one for each view. */
typedef struct {
    Py_buffer pixels;
    Encoded file;
    Source source;
    Program *programs;
    Output *outputs;
    Outcome outcome;
} Request;

static int get_pixels(PyObject *array, Request *r) {
    const Py_buffer *view = &r->pixels;
    if (PyObject_GetBuffer(array, &r->pixels, PyBUF_STRIDED_RO) < 0) return 0;
    if (view->ndim != 3 || view->itemsize != 1 || view->shape[2] != 3 || MIN(view->shape[0], view->shape[1]) < 1 ||
        MAX(view->shape[0], view->shape[1]) >= MAX_NUMBER)
        return refuse("the pixels must be [height, width, 3] bytes");
    r->source.size = (Size){(int32_t)view->shape[0], (int32_t)view->shape[1]};
    if (PyBuffer_IsContiguous(view, 'C')) return r->source.pixels = view->buf, 1;
    r->source.is_grey = view->strides[2] == 0;
    for (int c = 0; c < 3; c++) r->source.planes[c] = (const uint8_t *)view->buf + c * view->strides[2];
    return ((view->shape[1] == 1 || view->strides[1] == 1) &&
            (view->shape[0] == 1 || view->strides[0] == view->shape[1])) ||
           refuse("the pixels must be contiguous, or in contiguous planes");
}

static int get_source(PyObject *picture, Size whole, int factor, Request *r) {
    if (MIN(whole.height, whole.width) < 1 || MAX(whole.height, whole.width) >= MAX_NUMBER)
        return refuse("the size must be within the limit");
    const int is_file = PyBytes_Check(picture) || PyTuple_Check(picture);
    if (!check_factor(factor) || !(is_file ? get_file(picture, factor, &r->file, &r->source) : get_pixels(picture, r)))
        return 0;
    r->source.whole = whole, r->source.factor = factor;
    return 1;
}

static int get_request(PyObject *tuple, const Batch *batches, Py_ssize_t views, Request *r) {
    PyObject *picture, *programs;
    Py_ssize_t index;
    int height, width, factor;
    if (!PyTuple_Check(tuple)) return refuse("each request must be a tuple"); /* which keeps its file alive */
    if (!PyArg_ParseTuple(tuple, "nO(ii)iO!", &index, &picture, &height, &width, &factor, &PyTuple_Type, &programs))
        return 0;
    if (!get_source(picture, (Size){height, width}, factor, r)) return 0;
    if (PyTuple_Size(programs) != views) return refuse("each request must have a program for each output");
    if (!(r->programs = allocate(views, sizeof *r->programs)) || !(r->outputs = allocate(views, sizeof *r->outputs)))
        return 0;
    for (Py_ssize_t v = 0; v < views; v++) {
        if (index < 0 || index >= batches[v].array.shape[0]) return refuse("each index must lie within the batch");
        r->outputs[v] = batches[v].first, r->outputs[v].start += index * batches[v].array.strides[0];
        if (!get_program(PyTuple_GetItem(programs, v), r->programs + v)) return 0;
        if (!program_fits(r->programs + v, &r->source, r->outputs + v))
            return refuse("a program must keep within the limits, and end at its output's size");
    }
    return 1;
}

static void free_request(Request *r, Py_ssize_t views) {
    for (Py_ssize_t v = 0; r->programs && v < views; v++) free((void *)r->programs[v].operations);
    free(r->programs), free(r->outputs), PyBuffer_Release(&r->pixels), PyBuffer_Release(&r->file.scanlines);
}

PyObject *run(PyObject *module, PyObject *args) {
    PyObject *given, *to, *owner = NULL, *outcomes = NULL;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &given, &PyTuple_Type, &to)) return NULL;
    const Py_ssize_t count = PyTuple_Size(given), views = PyTuple_Size(to);
    const Kernels *kernels = chosen;
    Batch *batches = allocate(views, sizeof *batches);
    Request *requests = allocate(count, sizeof *requests);
    Workspace *workspace = batches && requests ? own_workspace(&owner) : NULL;
    if (!workspace) goto done;
    for (Py_ssize_t v = 0; v < views; v++)
        if (!get_batch(PyTuple_GetItem(to, v), batches + v, kernels)) goto done;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!get_request(PyTuple_GetItem(given, i), batches, views, requests + i)) goto done;

    PyThreadState *thread = PyEval_SaveThread();
    for (Request *r = requests; r < requests + count; r++)
        r->outcome = run_programs(&r->source, r->programs, r->outputs, views, workspace, kernels);
    PyEval_RestoreThread(thread);
    outcomes = PyList_New(count);
    for (Py_ssize_t i = 0; outcomes && i < count; i++) put(&outcomes, i, as_object(requests[i].outcome));
done:
    for (Py_ssize_t i = 0; requests && i < count; i++) free_request(requests + i, views);
    for (Py_ssize_t v = 0; batches && v < views; v++)
        PyBuffer_Release(&batches[v].array), PyBuffer_Release(&batches[v].table);
    free(requests), free(batches);
    Py_XDECREF(owner);
    return outcomes;
}
