/* What the functions of loaders.native._kernel share: checking arguments, and each thread's memory. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "jpeg/decoder.h"
#include "png/decoder.h"
#include "steps/program.h"

/* What a Source points to. It starts as zeros, and the caller releases `scanlines`. */
typedef struct {
    Header header;
    Png png;
    Py_buffer scanlines;
} Encoded;

extern const Kernels *chosen; /* read and written under the GIL */

extern PyObject *name_attribute; /* "__name__" */

/* These return 0 or NULL, with an exception set, if they fail. */
int refuse(const char *message);
void *allocate(Py_ssize_t count, size_t size); /* zeros */
int check_factor(int factor);
int get_png(PyObject *, Png *, Py_buffer *scanlines, int as_rgb);
int get_file(PyObject *jpeg_or_png, int factor, Encoded *, Source *);
Workspace *own_workspace(PyObject **owner); /* the caller drops that reference once it is done */

/* The file must be `bytes`, so that no other thread can change it once it has been checked. It sets no exception. */
int get_header(PyObject *file, Header *);

/* Whether the work is done, as a bool; or else MemoryError. */
PyObject *as_object(Outcome);

/* Gives a new object to a new list. If there is no object, it drops the list and leaves NULL. */
void put(PyObject **list, Py_ssize_t index, PyObject *item);

PyObject *run(PyObject *module, PyObject *args);
PyObject *read_files(PyObject *module, PyObject *args);
