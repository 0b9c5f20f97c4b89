#include "binding.h"

#define WORKSPACE_KEY "loaders.native._kernel.Workspace"

const Kernels *chosen;

int refuse(const char *message) { return PyErr_SetString(PyExc_ValueError, message), 0; }

void *allocate(Py_ssize_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    return memory ? memory : PyErr_NoMemory();
}

int get_bytes(PyObject *array, Py_buffer *view, int flags) {
    if (PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS | flags) < 0) return 0;
    return (view->ndim == 3 && view->itemsize == 1) || refuse("the pixels must be a 3-dimensional array of bytes");
}

int get_output(PyObject *array, int axes, PyObject *levels, Borrowed *borrowed, Output *out) {
    float *a = out->scale, *b = out->shift;
    Py_buffer *view = &borrowed->out;
    if (!PyArg_Parse(levels, "((fff)(fff)y*)", a, a + 1, a + 2, b, b + 1, b + 2, &borrowed->table)) return 0;
    if (PyObject_GetBuffer(array, view, PyBUF_STRIDED) < 0) return 0;
    const Py_ssize_t size = view->itemsize;
    if (view->ndim != axes || view->shape[axes - 3] != 3 || !(size == 1 || size == 4 || (size == 2 && borrowed->table.len == 3 * 256 * 2)))
        return refuse("the output must be [3, height, width], of 1, 2 or 4 bytes a value");
    out->values = view->buf, out->height = view->shape[axes - 2], out->width = view->shape[axes - 1];
    out->value_bytes = (int)size, out->table = borrowed->table.buf;
    for (int axis = 0; axis < 3; axis++) out->strides[axis] = view->strides[axes - 3 + axis];
    return 1;
}

void release(Borrowed *b) {
    PyBuffer_Release(&b->source), PyBuffer_Release(&b->out), PyBuffer_Release(&b->table);
    Py_XDECREF(b->workspace);
}

PyObject *as_object(Outcome outcome) { return outcome == NO_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(outcome == DONE); }

void put(PyObject **list, Py_ssize_t index, PyObject *item) {
    if (!item || PyList_SetItem(*list, index, item) < 0) Py_CLEAR(*list);
}

static void drop_workspace(PyObject *capsule) { free_workspace(PyCapsule_GetPointer(capsule, WORKSPACE_KEY)); }

/* Each thread has its own, which is freed when the thread ends. The call holds a reference too: at exit, and in a forked
 * child, Python clears the state of other threads, which may be in the middle of a picture. */
Workspace *own_workspace(Borrowed *b) {
    PyObject *locals = PyThreadState_GetDict();
    if (!locals) return PyErr_NoMemory(), NULL;
    if ((b->workspace = PyDict_GetItemString(locals, WORKSPACE_KEY))) {
        Py_INCREF(b->workspace);
        return PyCapsule_GetPointer(b->workspace, WORKSPACE_KEY);
    }
    Workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace || !(workspace->decoder = new_decoder())) return free(workspace), PyErr_NoMemory(), NULL;
    if (!(b->workspace = PyCapsule_New(workspace, WORKSPACE_KEY, drop_workspace))) return free_workspace(workspace), NULL;
    return PyDict_SetItemString(locals, WORKSPACE_KEY, b->workspace) ? NULL : workspace;
}
