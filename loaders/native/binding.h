/* What the functions of loaders.native._kernel share: reading arrays from Python, and each thread's memory. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "steps/program.h"

extern const Kernels *chosen; /* read and written under the GIL */

/* What one call borrows. */
typedef struct { Py_buffer source, out, table; PyObject *workspace; } Borrowed;

void release(Borrowed *);

/* These return 0 or NULL, with an exception set, if they fail. */
int refuse(const char *message);
void *allocate(Py_ssize_t count, size_t size); /* zeros */
int get_bytes(PyObject *array, Py_buffer *view, int flags);
int get_output(PyObject *array, int axes, PyObject *levels, Borrowed *, Output *); /* with four `axes`, a batch's first image */
Workspace *own_workspace(Borrowed *);

/* Whether the work is done, as a bool; or else MemoryError. */
PyObject *as_object(Outcome);

/* Gives a new object to a new list. If there is no object, it drops the list and leaves NULL. */
void put(PyObject **list, Py_ssize_t index, PyObject *item);

PyObject *run_steps(PyObject *module, PyObject *args);
