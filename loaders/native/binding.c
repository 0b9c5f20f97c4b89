#include "binding.h"

#define WORKSPACE_KEY "loaders.native._kernel.Workspace"

const Kernels *chosen;
PyObject *name_attribute;

int refuse(const char *message) { return PyErr_SetString(PyExc_ValueError, message), 0; }

void *allocate(Py_ssize_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    return memory ? memory : PyErr_NoMemory();
}

int check_factor(int factor) {
    return factor == 1 || factor == 2 || factor == 4 || factor == 8 || refuse("the factor must be 1, 2, 4 or 8");
}

int get_header(PyObject *file, Header *header) {
    return read_header(header, (const uint8_t *)PyBytes_AsString(file), PyBytes_Size(file));
}

int get_png(PyObject *tuple, Png *png, Py_buffer *scanlines, int as_rgb) {
    Py_ssize_t palette_bytes;
    if (!PyTuple_Check(tuple)) return refuse("a PNG must be a tuple"); /* which keeps its palette alive */
    if (!PyArg_ParseTuple(tuple, "y*(ii)iiy#", scanlines, &png->size.height, &png->size.width, &png->bits,
                          &png->channels, &png->palette, &palette_bytes))
        return 0;
    png->scanlines = scanlines->buf, png->colours = palette_bytes / 3;
    return png_fits(png, scanlines->len, as_rgb) ||
           refuse("the PNG must be of a kind that we decode, with all its rows");
}

int get_file(PyObject *given, int factor, Encoded *file, Source *source) {
    if (!check_factor(factor)) return 0;
    if (PyBytes_Check(given))
        return get_header(given, &file->header) ? (*source = jpeg_source(&file->header, factor), 1)
                                                : refuse("the file must be a JPEG that we decode");
    if (factor > 1) return refuse("only a JPEG can be reduced");
    return get_png(given, &file->png, &file->scanlines, 1) && (*source = png_source(&file->png), 1);
}

PyObject *as_object(Outcome outcome) {
    return outcome == NO_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(outcome == DONE);
}

void put(PyObject **list, Py_ssize_t index, PyObject *item) {
    if (!item || PyList_SetItem(*list, index, item) < 0) Py_CLEAR(*list);
}

static void drop_workspace(PyObject *capsule) { free_workspace(PyCapsule_GetPointer(capsule, WORKSPACE_KEY)); }

/* Each thread has its own, which is freed when the thread ends. The call holds a reference too: at exit, and in a
 * forked child, Python clears the state of other threads, which may be in the middle of a picture. */
Workspace *own_workspace(PyObject **owner) {
    PyObject *locals = PyThreadState_GetDict();
    if (!locals) return PyErr_NoMemory(), NULL;
    if ((*owner = PyDict_GetItemString(locals, WORKSPACE_KEY))) {
        Py_INCREF(*owner);
        return PyCapsule_GetPointer(*owner, WORKSPACE_KEY);
    }
    Workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace || !make_decoders(&workspace->decoders)) return free_workspace(workspace), PyErr_NoMemory(), NULL;
    if (!(*owner = PyCapsule_New(workspace, WORKSPACE_KEY, drop_workspace))) return free_workspace(workspace), NULL;
    return PyDict_SetItemString(locals, WORKSPACE_KEY, *owner) ? NULL : workspace;
}
