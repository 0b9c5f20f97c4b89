/* loaders.native._kernel: checks the arguments from Python, and does the work without the GIL. See _kernel.pyi. */
#include "binding.h"
#include "random_crop.h"

/* ---- Arguments ---- */

static int get_span(PyObject *tuple, void *address) {
    Span *span = address;
    Py_ssize_t resized, offset;
    if (!PyArg_Parse(tuple, "(ddnn)", &span->start, &span->stop, &resized, &offset)) return 0;
    span->resized = resized, span->offset = offset;
    return 1;
}

static int check_factor(int factor) {
    return factor == 1 || factor == 2 || factor == 4 || factor == 8 || refuse("the factor must be 1, 2, 4 or 8");
}

/* Not Py_RETURN_NONE: in some headers from 3.12 on it takes no reference, and that build would crash Python 3.11. */
static PyObject *none(void) { return Py_NewRef(Py_None); }

/* Raises what has been set, or else returns whether the work is done. */
static PyObject *finish(Borrowed *borrowed, Outcome outcome) {
    release(borrowed);
    return PyErr_Occurred() ? NULL : as_object(outcome);
}

/* ---- Pixels ---- */

static PyObject *resize(PyObject *module, PyObject *args) {
    PyObject *from, *to, *levels;
    Borrowed b = {0};
    Output out;
    Layout layout = {0};
    Outcome outcome = IRREGULAR;
    const Kernels *kernels = chosen;
    if (PyArg_ParseTuple(args, "OOOO&O&ii", &from, &to, &levels, get_span, &layout.rows, get_span, &layout.columns,
                         &layout.kind, &layout.padding) &&
        get_bytes(from, &b.source, 0) && get_output(to, 3, levels, &b, &out) &&
        (b.source.shape[2] == 3 || refuse("the source must be RGB")) &&
        (layout_fits(&layout, b.source.shape[0], b.source.shape[1], &out) ||
         refuse("the spans must lie within the source and reach into the output"))) {
        Py_BEGIN_ALLOW_THREADS
        outcome = resize_pixels(b.source.buf, b.source.shape[0], b.source.shape[1], &layout, &out, kernels);
        Py_END_ALLOW_THREADS
    }
    return finish(&b, outcome);
}

static PyObject *normalise(PyObject *module, PyObject *args) {
    PyObject *from, *to, *levels;
    Borrowed b = {0};
    Output out;
    const Kernels *kernels = chosen;
    if (PyArg_ParseTuple(args, "OOO", &from, &to, &levels) && get_bytes(from, &b.source, 0) && get_output(to, 3, levels, &b, &out) &&
        (!memcmp(b.source.shape, b.out.shape, 3 * sizeof *b.out.shape) || refuse("the source and the output must have the same shape"))) {
        Py_BEGIN_ALLOW_THREADS
        normalise_planes(b.source.buf, &out, kernels);
        Py_END_ALLOW_THREADS
    }
    return finish(&b, DONE);
}

/* ---- JPEG. The file must be `bytes`, so that no other thread can change it once it has been checked. ---- */

static int get_header(PyObject *file, Header *header) {
    return read_header(header, (const uint8_t *)PyBytes_AsString(file), PyBytes_Size(file));
}

static int get_picture(PyObject *array, const Header *h, int factor, Py_buffer *view) {
    const Py_ssize_t shape[3] = {DIVIDE_UP(h->height, factor), DIVIDE_UP(h->width, factor), 3};
    return get_bytes(array, view, PyBUF_WRITABLE) &&
           (!memcmp(view->shape, shape, sizeof shape) || refuse("the output must be [height, width, 3], of the picture's size"));
}

static PyObject *jpeg_header(PyObject *module, PyObject *file) {
    Header h;
    if (!PyBytes_Check(file) || !get_header(file, &h)) return none();
    return Py_BuildValue("iiO", h.height, h.width, h.has_metadata ? Py_True : Py_False);
}

static PyObject *decode_jpeg(PyObject *module, PyObject *args) {
    PyObject *file, *to;
    int factor;
    Borrowed b = {0};
    Header h;
    Workspace *workspace;
    Outcome outcome = IRREGULAR;
    const Kernels *kernels = chosen;
    if (PyArg_ParseTuple(args, "SiO", &file, &factor, &to) && check_factor(factor) && get_header(file, &h) &&
        (to == Py_None || get_picture(to, &h, factor, &b.out)) && (workspace = own_workspace(&b))) {
        Py_BEGIN_ALLOW_THREADS
        outcome = decode_picture(workspace->decoder, &h, factor, b.out.buf, kernels);
        Py_END_ALLOW_THREADS
    }
    return finish(&b, outcome);
}

/* One file of a batch, with its Placement or else the seed of its random crop. */
typedef struct {
    const uint8_t *file;
    size_t size;
    int factor, is_random;
    uint64_t seed;
    Layout layout;
    Output out;
    Outcome outcome;
} Request;

/* It gives the output the view that Placement.view gives it in Python. */
static int get_placement(PyObject *placement, Request *r) {
    PyObject *unused;
    int mirror_rows, mirror_columns, transpose;
    if (!PyArg_Parse(placement, "(OiO&O&pppO)", &unused, &r->factor, get_span, &r->layout.rows, get_span, &r->layout.columns,
                     &mirror_rows, &mirror_columns, &transpose, &unused))
        return 0;
    if (mirror_rows) mirror(&r->out, 1);
    if (mirror_columns) mirror(&r->out, 2);
    if (transpose) {
        const Output was = r->out;
        r->out.height = was.width, r->out.width = was.height, r->out.strides[1] = was.strides[2], r->out.strides[2] = was.strides[1];
    }
    return check_factor(r->factor);
}

static int get_request(PyObject *tuple, const Py_buffer *batch, Request *r) {
    PyObject *file, *where;
    Py_ssize_t index;
    if (!PyTuple_CheckExact(tuple)) return refuse("each request must be a tuple"); /* which keeps its file alive */
    if (!PyArg_ParseTuple(tuple, "nSO", &index, &file, &where)) return 0;
    if (index < 0 || index >= batch->shape[0]) return refuse("each index must lie within the batch");
    r->file = (const uint8_t *)PyBytes_AsString(file), r->size = PyBytes_Size(file);
    r->out.values += index * batch->strides[0];
    if (!(r->is_random = PyLong_Check(where))) return get_placement(where, r);
    r->seed = PyLong_AsUnsignedLongLong(where), r->factor = 1;
    return !PyErr_Occurred();
}

static Outcome run_request(Request *r, const RandomCrop *crop, Decoder *decoder, const Kernels *kernels) {
    Header h;
    if (!read_header(&h, r->file, r->size)) return IRREGULAR;
    if (r->is_random && draw_crop(crop, r->seed, h.height, h.width, &r->out, &r->layout)) mirror(&r->out, 2);
    if (!layout_fits(&r->layout, DIVIDE_UP(h.height, r->factor), DIVIDE_UP(h.width, r->factor), &r->out)) return IRREGULAR;
    return resize_jpeg(decoder, &h, r->factor, &r->layout, &r->out, kernels);
}

/* Many files in one call, because the interpreter runs several times slower just after a picture has been through the caches. */
static PyObject *decode_and_resize(PyObject *module, PyObject *args) {
    PyObject *given, *to, *levels, *outcomes = NULL;
    int kinds[2], padding;
    Borrowed b = {0};
    Output first;
    RandomCrop crop;
    Workspace *workspace;
    Request *requests = NULL;
    const Kernels *kernels = chosen;
    if (!PyArg_ParseTuple(args, "O!OO(ii)i(ddddd)", &PyTuple_Type, &given, &to, &levels, kinds, kinds + 1, &padding, crop.scale,
                          crop.scale + 1, crop.ratio, crop.ratio + 1, &crop.flip) ||
        !get_output(to, 4, levels, &b, &first) || !(workspace = own_workspace(&b)))
        goto done;
    const Py_ssize_t count = PyTuple_Size(given);
    requests = allocate(count, sizeof *requests);
    for (Py_ssize_t i = 0; requests && i < count; i++) {
        Request *r = requests + i;
        r->out = first;
        if (!get_request(PyTuple_GetItem(given, i), &b.out, r)) break;
        r->layout.kind = kinds[r->factor > 1], r->layout.padding = padding;
    }
    if (PyErr_Occurred()) goto done;

    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++) requests[i].outcome = run_request(requests + i, &crop, workspace->decoder, kernels);
    Py_END_ALLOW_THREADS
    outcomes = PyList_New(count);
    for (Py_ssize_t i = 0; outcomes && i < count; i++) put(&outcomes, i, as_object(requests[i].outcome));
done:
    free(requests), release(&b);
    return outcomes;
}

/* ---- MD5 ---- */

static PyObject *md5(PyObject *module, PyObject *args) {
    PyObject *given;
    const Kernels *kernels = chosen;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &given)) return NULL;
    const Py_ssize_t count = PyTuple_Size(given);
    Md5File *files = allocate(count, sizeof *files);
    for (Py_ssize_t i = 0; files && i < count; i++) {
        char *bytes;
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(given, i), &bytes, &size) < 0) return free(files), NULL;
        files[i].bytes = (const uint8_t *)bytes, files[i].size = size;
    }
    if (!files) return NULL;
    Py_BEGIN_ALLOW_THREADS
    md5_files(files, count, kernels->md5_blocks);
    Py_END_ALLOW_THREADS
    PyObject *digests = PyList_New(count);
    for (Py_ssize_t i = 0; digests && i < count; i++) put(&digests, i, PyBytes_FromStringAndSize((char *)files[i].digest, 16));
    free(files);
    return digests;
}

/* ---- Instruction sets ---- */

static PyObject *instruction_sets(PyObject *module, PyObject *unused) {
    PyObject *names = PyList_New(0);
    for (const Kernels *const *each = ALL_KERNELS; names && *each; each++) {
        if (!(*each)->runs_here()) continue;
        PyObject *name = PyUnicode_FromString((*each)->name);
        if (!name || PyList_Append(names, name) < 0) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *instructions(PyObject *module, PyObject *unused) { return PyUnicode_FromString(chosen->name); }

static PyObject *use(PyObject *module, PyObject *args) {
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name)) return NULL;
    for (const Kernels *const *each = ALL_KERNELS; *each; each++)
        if (!strcmp((*each)->name, name) && (*each)->runs_here()) {
            chosen = *each;
            return none();
        }
    return PyErr_Format(PyExc_ValueError, "the instruction set must be one that this CPU runs, not %s", name);
}

static PyMethodDef methods[] = {
    {"resize", resize, METH_VARARGS, NULL},
    {"normalise", normalise, METH_VARARGS, NULL},
    {"jpeg_header", jpeg_header, METH_O, NULL},
    {"decode_jpeg", decode_jpeg, METH_VARARGS, NULL},
    {"decode_and_resize", decode_and_resize, METH_VARARGS, NULL},
    {"run_steps", run_steps, METH_VARARGS, NULL},
    {"md5", md5, METH_VARARGS, NULL},
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {"instructions", instructions, METH_NOARGS, NULL},
    {"use", use, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = methods};

PyMODINIT_FUNC PyInit__kernel(void) {
    for (const Kernels *const *each = ALL_KERNELS; !chosen; each++)
        if ((*each)->runs_here()) chosen = *each;
    return PyModule_Create(&definition);
}
