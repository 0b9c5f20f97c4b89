/* _kernel.read_files: several small local files, for two hand-overs of the GIL in all. */
#include "binding.h"

#ifdef _WIN32
static int open_regular(const char *path, Py_ssize_t limit, Py_ssize_t *size) { return -1; }
static int read_and_close(int descriptor, char *to, Py_ssize_t size) { return 0; }
#else
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* Anything else is not even opened, since that would wake the writer of a pipe. */
static int open_regular(const char *path, Py_ssize_t limit, Py_ssize_t *size) {
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode) || status.st_size > limit) return -1;
    *size = (Py_ssize_t)status.st_size;
    return open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

/* Whether the file had exactly that size. */
static int read_and_close(int descriptor, char *to, Py_ssize_t size) {
    char beyond;
    const struct iovec parts[2] = {{to, (size_t)size}, {&beyond, 1}};
    const int is_whole = to && readv(descriptor, parts, 2) == size;
    return close(descriptor), is_whole;
}
#endif

typedef struct {
    const char *path;
    int descriptor, is_whole;
    Py_ssize_t size;
    PyObject *bytes;
    char *to;
} File;

PyObject *read_files(PyObject *module, PyObject *args) {
    PyObject *paths;
    Py_ssize_t limit;
    if (!PyArg_ParseTuple(args, "O!n", &PyTuple_Type, &paths, &limit)) return NULL;
    const Py_ssize_t count = PyTuple_Size(paths);
    File *const files = allocate(count, sizeof *files);
    if (!files) return NULL;
    for (Py_ssize_t i = 0; i < count; i++)
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(paths, i), (char **)&files[i].path, NULL) < 0)
            return free(files), NULL;

    PyThreadState *thread = PyEval_SaveThread();
    for (File *f = files; f < files + count; f++) f->descriptor = open_regular(f->path, limit, &f->size);
    PyEval_RestoreThread(thread);
    for (File *f = files; f < files + count && !PyErr_Occurred(); f++)
        if (f->descriptor >= 0 && (f->bytes = PyBytes_FromStringAndSize(NULL, f->size)))
            f->to = PyBytes_AsString(f->bytes);
    thread = PyEval_SaveThread();
    for (File *f = files; f < files + count; f++)
        f->is_whole = f->descriptor >= 0 && read_and_close(f->descriptor, f->to, f->size);
    PyEval_RestoreThread(thread);

    PyObject *found = PyErr_Occurred() ? NULL : PyList_New(count);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (found) put(&found, i, Py_NewRef(files[i].is_whole ? files[i].bytes : Py_None));
        Py_XDECREF(files[i].bytes);
    }
    return free(files), found;
}
