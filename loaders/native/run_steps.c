/* _kernel.run_steps: reads the programs for many pictures from Python, and then runs them all without the GIL. */
#include "binding.h"

/* One picture. Its programs and its outputs are one for each view. */
typedef struct {
    Py_buffer pixels;
    Header header;
    Source source;
    Program *programs;
    Output *outputs;
    Outcome outcome;
} Request;

static int get_operation(PyObject *tuple, Operation *op) {
    const Py_ssize_t count = PyTuple_Check(tuple) ? PyTuple_Size(tuple) - 1 : -1;
    const char *name = count < 0 ? "" : PyUnicode_AsUTF8AndSize(PyTuple_GetItem(tuple, 0), NULL);
    if (!name || !(op->kind = find_kind(name, count))) return refuse("each operation must be a step's name and its arguments");
    for (Py_ssize_t k = 0; k < count; k++) op->arguments[k] = PyFloat_AsDouble(PyTuple_GetItem(tuple, k + 1));
    return !PyErr_Occurred();
}

static int get_program(PyObject *tuple, Program *program) {
    if (!PyTuple_Check(tuple)) return refuse("each program must be a tuple");
    Operation *operations = allocate(PyTuple_Size(tuple), sizeof *operations);
    *program = (Program){operations, PyTuple_Size(tuple)};
    for (Py_ssize_t i = 0; operations && i < program->count; i++)
        if (!get_operation(PyTuple_GetItem(tuple, i), operations + i)) return 0;
    return operations != NULL;
}

static int get_source(PyObject *picture, Request *r) {
    if (PyBytes_Check(picture)) {
        if (!read_header(&r->header, (const uint8_t *)PyBytes_AsString(picture), PyBytes_Size(picture))) return refuse("the file must be a JPEG that we decode");
        r->source = (Source){NULL, &r->header, r->header.height, r->header.width};
        return 1;
    }
    if (!get_bytes(picture, &r->pixels, 0)) return 0;
    r->source = (Source){r->pixels.buf, NULL, r->pixels.shape[0], r->pixels.shape[1]};
    return r->pixels.shape[2] == 3 || refuse("the source must be RGB");
}

static int get_request(PyObject *tuple, const Borrowed *batches, const Output *firsts, Py_ssize_t views, Request *r) {
    PyObject *picture, *programs;
    Py_ssize_t index;
    if (!PyTuple_CheckExact(tuple)) return refuse("each request must be a tuple"); /* which keeps its file alive */
    if (!PyArg_ParseTuple(tuple, "nOO!", &index, &picture, &PyTuple_Type, &programs) || !get_source(picture, r)) return 0;
    if (PyTuple_Size(programs) != views) return refuse("each request must have a program for each output");
    if (!(r->programs = allocate(views, sizeof *r->programs)) || !(r->outputs = allocate(views, sizeof *r->outputs))) return 0;
    for (Py_ssize_t v = 0; v < views; v++) {
        if (index < 0 || index >= batches[v].out.shape[0]) return refuse("each index must lie within the batch");
        r->outputs[v] = firsts[v], r->outputs[v].values += index * batches[v].out.strides[0];
        if (!get_program(PyTuple_GetItem(programs, v), r->programs + v)) return 0;
        if (!program_fits(r->programs + v, &r->source, r->outputs + v)) return refuse("a program must keep within the limits, and end at its output's size");
    }
    return 1;
}

static void free_request(Request *r, Py_ssize_t views) {
    for (Py_ssize_t v = 0; r->programs && v < views; v++) free((void *)r->programs[v].operations);
    free(r->programs), free(r->outputs), PyBuffer_Release(&r->pixels);
}

PyObject *run_steps(PyObject *module, PyObject *args) {
    PyObject *given, *to, *outcomes = NULL;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &given, &PyTuple_Type, &to)) return NULL;
    const Py_ssize_t count = PyTuple_Size(given), views = PyTuple_Size(to);
    const Kernels *kernels = chosen;
    Borrowed own = {0}, *batches = allocate(views, sizeof *batches);
    Output *firsts = allocate(views, sizeof *firsts);
    Request *requests = allocate(count, sizeof *requests);
    Workspace *workspace = batches && firsts && requests ? own_workspace(&own) : NULL;
    if (!workspace) goto done;
    for (Py_ssize_t v = 0; v < views; v++) {
        PyObject *array, *levels;
        if (!PyArg_Parse(PyTuple_GetItem(to, v), "(OO)", &array, &levels) || !get_output(array, 4, levels, batches + v, firsts + v)) goto done;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        if (!get_request(PyTuple_GetItem(given, i), batches, firsts, views, requests + i)) goto done;

    Py_BEGIN_ALLOW_THREADS
    for (Request *r = requests; r < requests + count; r++) r->outcome = run_programs(&r->source, r->programs, r->outputs, views, workspace, kernels);
    Py_END_ALLOW_THREADS
    outcomes = PyList_New(count);
    for (Py_ssize_t i = 0; outcomes && i < count; i++) put(&outcomes, i, as_object(requests[i].outcome));
done:
    for (Py_ssize_t i = 0; requests && i < count; i++) free_request(requests + i, views);
    for (Py_ssize_t v = 0; batches && v < views; v++) release(batches + v);
    free(requests), free(firsts), free(batches), release(&own);
    return outcomes;
}
