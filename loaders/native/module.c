/* loaders.native._kernel: checks the arguments from Python, and does the work without the GIL. See _kernel.pyi. */
#include "binding.h"
#include "twister.h"

/* Not Py_RETURN_NONE: in some headers from 3.12 on it takes no reference, and that build would crash Python 3.11. */
static PyObject *none(void) { return Py_NewRef(Py_None); }

/* ---- Files ---- */

static PyObject *jpeg_header(PyObject *module, PyObject *file) {
    Header h;
    if (!PyBytes_Check(file) || !get_header(file, &h)) return none();
    return Py_BuildValue("iiO", h.height, h.width, h.has_metadata ? Py_True : Py_False);
}

static PyObject *jpeg_cannot_fail(PyObject *module, PyObject *file) {
    Header h;
    return PyBool_FromLong(PyBytes_Check(file) && get_header(file, &h) && cannot_fail(&h));
}

static int get_picture(PyObject *array, Size size, Py_buffer *view) {
    const Py_ssize_t shape[3] = {size.height, size.width, 3};
    if (PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE) < 0) return 0;
    return (view->ndim == 3 && view->itemsize == 1 && !memcmp(view->shape, shape, sizeof shape)) ||
           refuse("the output must be [height, width, 3] bytes, of the picture's size");
}

static PyObject *decode(PyObject *module, PyObject *args) {
    PyObject *given, *to, *owner = NULL;
    int factor;
    Py_buffer out = {0};
    Encoded file = {0};
    Source source;
    Workspace *workspace;
    Outcome outcome = IRREGULAR;
    const Kernels *kernels = chosen;
    if (!PyArg_ParseTuple(args, "OiO", &given, &factor, &to) || !check_factor(factor)) return NULL;
    if (PyBytes_Check(given) && !get_header(given, &file.header)) return as_object(outcome);
    if (get_file(given, factor, &file, &source) && (to == Py_None || get_picture(to, source.size, &out)) &&
        (workspace = own_workspace(&owner))) {
        PyThreadState *thread = PyEval_SaveThread();
        outcome = decode_picture(&workspace->decoders, &source, out.buf, kernels);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&out), PyBuffer_Release(&file.scanlines);
    Py_XDECREF(owner);
    return PyErr_Occurred() ? NULL : as_object(outcome);
}

static PyObject *unfilter(PyObject *module, PyObject *args) {
    PyObject *given, *owner = NULL;
    Py_buffer scanlines = {0}, out;
    Png png;
    Workspace *workspace;
    Outcome outcome = IRREGULAR;
    const Kernels *kernels = chosen;
    if (!PyArg_ParseTuple(args, "Ow*", &given, &out)) return NULL;
    if (get_png(given, &png, &scanlines, 0) &&
        (out.len >= scanlines.len - png.size.height || refuse("the output must have room for the rows")) &&
        (workspace = own_workspace(&owner))) {
        PyThreadState *thread = PyEval_SaveThread();
        outcome = unfilter_png(workspace->decoders.png, &png, out.buf, kernels);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&out), PyBuffer_Release(&scanlines);
    Py_XDECREF(owner);
    return PyErr_Occurred() ? NULL : as_object(outcome);
}

/* ---- Floats ---- */

static PyObject *standardise(PyObject *module, PyObject *args) {
    Py_buffer from, to, numbers;
    const Loops *loops = chosen->loops;
    if (!PyArg_ParseTuple(args, "y*w*y*", &from, &to, &numbers)) return NULL;
    const Py_ssize_t parts = numbers.len / (2 * PERIOD * sizeof(float)),
                     n = parts ? from.len / sizeof(float) / parts : 0;
    const int fits = (n && from.len == to.len && from.len == n * parts * (Py_ssize_t)sizeof(float)) ||
                     refuse("the floats must be in equal parts");
    PyThreadState *thread = PyEval_SaveThread();
    for (Py_ssize_t k = 0; fits && k < parts; k++) {
        const float *means = (const float *)numbers.buf + 2 * PERIOD * k;
        loops->standardise((const float *)from.buf + k * n, (float *)to.buf + k * n, n, means, means + PERIOD);
    }
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&from), PyBuffer_Release(&to), PyBuffer_Release(&numbers);
    return fits ? none() : NULL;
}

static PyObject *split_floats(PyObject *module, PyObject *args) {
    Py_buffer from, to;
    const Loops *loops = chosen->loops;
    if (!PyArg_ParseTuple(args, "y*w*", &from, &to)) return NULL;
    const Py_ssize_t n = from.len / sizeof(float) / 3;
    float *planes = to.buf;
    const int fits = (from.len == to.len && from.len == 3 * n * (Py_ssize_t)sizeof(float)) ||
                     refuse("both must be the floats of as many pixels");
    PyThreadState *thread = PyEval_SaveThread();
    if (fits) loops->split_floats(from.buf, planes, planes + n, planes + 2 * n, n);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&from), PyBuffer_Release(&to);
    return fits ? none() : NULL;
}

/* ---- Bytes ---- */

static PyObject *look_up(PyObject *module, PyObject *args) {
    Py_buffer levels, table;
    const Kernels *kernels = chosen;
    if (!PyArg_ParseTuple(args, "w*y*", &levels, &table)) return NULL;
    const int fits = table.len == 256 || refuse("the table must be 256 bytes");
    PyThreadState *thread = PyEval_SaveThread();
    if (fits) kernels->look_up(levels.buf, table.buf, levels.len);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&levels), PyBuffer_Release(&table);
    return fits ? none() : NULL;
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
    PyThreadState *thread = PyEval_SaveThread();
    md5_files(files, count, kernels->md5_blocks);
    PyEval_RestoreThread(thread);
    PyObject *digests = PyList_New(count);
    for (Py_ssize_t i = 0; digests && i < count; i++)
        put(&digests, i, PyBytes_FromStringAndSize((char *)files[i].digest, 16));
    free(files);
    return digests;
}

/* ---- Random numbers ---- */

static PyObject *twister(PyObject *module, PyObject *args) {
    unsigned long long seed;
    int count;
    if (!PyArg_ParseTuple(args, "Ki", &seed, &count) || (count < 0 && !refuse("the count must not be negative")))
        return NULL;
    uint32_t *state = allocate((Py_ssize_t)TWISTER_DEGREE + count, sizeof *state);
    if (!state) return NULL;
    twister_words((uint32_t)seed, state, count);
    PyObject *words = PyBytes_FromStringAndSize((char *)state, count * sizeof *state);
    return free(state), words;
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
    {"jpeg_header", jpeg_header, METH_O, NULL},
    {"jpeg_cannot_fail", jpeg_cannot_fail, METH_O, NULL},
    {"decode", decode, METH_VARARGS, NULL},
    {"unfilter", unfilter, METH_VARARGS, NULL},
    {"read_files", read_files, METH_VARARGS, NULL},
    {"split_floats", split_floats, METH_VARARGS, NULL},
    {"run", run, METH_VARARGS, NULL},
    {"standardise", standardise, METH_VARARGS, NULL},
    {"look_up", look_up, METH_VARARGS, NULL},
    {"md5", md5, METH_VARARGS, NULL},
    {"twister", twister, METH_VARARGS, NULL},
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {"instructions", instructions, METH_NOARGS, NULL},
    {"use", use, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = methods};

PyMODINIT_FUNC PyInit__kernel(void) {
    for (const Kernels *const *each = ALL_KERNELS; !chosen; each++)
        if ((*each)->runs_here()) chosen = *each;
    name_attribute = PyUnicode_InternFromString("__name__");
    return name_attribute ? PyModule_Create(&definition) : NULL;
}
