/* The base of mrc.Transfer, which supplies the exceptions. */
#include "calls.h"

#include <math.h>
#include <time.h>

static const double SLICE = 0.05; /* as timeouts.SLICE_NS */

struct handle *handle_create(PyTypeObject *type, struct poster *connection) {
    if (!connection->ledger)
        return (struct handle *)PyErr_Format(PyExc_TypeError, "the connection is not initialised");
    struct work *work = PyMem_Calloc(1, sizeof *work);
    struct handle *handle = (struct handle *)(work ? PyType_GenericAlloc(type, 0) : PyErr_NoMemory());
    if (!handle) {
        PyMem_Free(work);
        return NULL;
    }
    work->result.status = MRC_E_CANCELLED; /* until it is posted */
    handle->work = work;
    handle->connection = (struct poster *)Py_NewRef(&connection->base);
    return handle;
}

/* A subclass's further arguments are for its `__init__`. */
static PyObject *handle_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *connection = PyTuple_Size(arguments) ? PyTuple_GetItem(arguments, 0) : Py_None;
    (void)keywords;
    if (!PyObject_TypeCheck(connection, poster_type))
        return PyErr_Format(PyExc_TypeError, "a transfer comes from a call on a connection");
    return (PyObject *)handle_create(type, (struct poster *)connection);
}

static void handle_dealloc(struct handle *handle) {
    PyObject_GC_UnTrack(handle);
    work_abandon(handle->work);
    Py_DECREF(&handle->connection->base);
    free_object(&handle->base);
}

static int handle_traverse(struct handle *handle, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(&handle->base));
    Py_VISIT(handle->connection);
    return 0;
}

/* Takes over the reference to an exception, which is NULL if making it raised another. */
static PyObject *raise_made(PyObject *error) {
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

static double monotonic(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static bool read_timeout(struct handle *handle, PyObject *timeout, double *duration) {
    *duration = timeout == Py_None ? INFINITY : PyFloat_CheckExact(timeout) ? PyFloat_AsDouble(timeout) : 0;
    if (*duration > 0)
        return true;
    PyObject *seconds = PyObject_CallMethod(&handle->base, "_seconds", "(O)", timeout);
    *duration = seconds ? PyFloat_AsDouble(seconds) : 0;
    Py_XDECREF(seconds);
    return seconds;
}

/* A signal ends the library's wait early, so only the clock says when the time is up. */
static PyObject *block(struct handle *handle, PyObject *timeout) {
    double duration;
    if (status_of(handle->work) != MRC_PENDING)
        Py_RETURN_NONE;
    if (!read_timeout(handle, timeout, &duration))
        return NULL;
    double left = duration, deadline = isinf(duration) ? duration : monotonic() + duration;
    for (;;) {
        PyThreadState *thread = PyEval_SaveThread();
        int status = mrc_wait(&handle->work->result, (int64_t)((left < SLICE ? left : SLICE) * 1e9));
        PyEval_RestoreThread(thread);
        if (status < MRC_OK && status != status_of(handle->work))
            return raise_made(PyObject_CallMethod(&handle->base, "_refusal", "i", status));
        if (status != MRC_PENDING)
            Py_RETURN_NONE;
        if (PyErr_CheckSignals())
            return NULL;
        if ((left = deadline - monotonic()) <= 0)
            return raise_made(PyObject_CallMethod(&handle->base, "_not_done", "d", duration));
    }
}

static PyObject *handle_wait(struct handle *handle, PyObject *const *arguments, Py_ssize_t count,
                             PyObject *keywords) {
    Py_ssize_t named = keywords ? PyTuple_Size(keywords) : 0;
    if (count + named > 1 ||
        (named && PyUnicode_CompareWithASCIIString(PyTuple_GetItem(keywords, 0), "timeout")))
        return PyErr_Format(PyExc_TypeError, "wait() takes only a timeout");
    PyObject *none = block(handle, count + named ? arguments[0] : Py_None);
    if (!none)
        return NULL;
    if (status_of(handle->work) <= MRC_OK)
        work_release(handle->work);
    if (status_of(handle->work) >= MRC_OK)
        return none;
    Py_DECREF(none);
    return raise_made(PyObject_CallMethod(&handle->base, "_failure", NULL));
}

static PyObject *done(struct handle *handle, PyObject *unused) {
    int status = status_of(handle->work);
    (void)unused;
    if (status <= MRC_OK)
        work_release(handle->work);
    return PyBool_FromLong(status != MRC_PENDING);
}

static PyObject *hold(struct handle *handle, PyObject *held) {
    ledger_enter(handle->connection->ledger, handle->work, Py_NewRef(held));
    Py_RETURN_NONE;
}

static PyObject *let_go(struct handle *handle, PyObject *unused) {
    (void)unused;
    work_release(handle->work);
    Py_RETURN_NONE;
}

static PyObject *unpin(struct handle *handle, PyObject *unused) {
    (void)unused;
    Py_CLEAR(handle->work->held);
    Py_RETURN_NONE;
}

/* The bytes are copied first, so that a lack of memory leaves the message where it was. */
static PyObject *take_message(struct handle *handle, PyObject *unused) {
    struct mrc_result *result = &handle->work->result;
    (void)unused;
    PyThreadState *thread = result->size > MRC_MAX_EAGER ? PyEval_SaveThread() : NULL;
    int status = mrc_claim(result);
    if (thread)
        PyEval_RestoreThread(thread);
    if (status < MRC_OK && status != status_of(handle->work))
        return raise_made(PyObject_CallMethod(&handle->base, "_refusal", "i", status));
    if (status != MRC_READY && status != MRC_OK)
        Py_RETURN_NONE;
    PyObject *value = result->value == MRC_ALLOCATE
                          ? PyBytes_FromStringAndSize(result->data, (Py_ssize_t)result->size)
                          : PyLong_FromUnsignedLongLong(result->size);
    if (!value || PyObject_SetAttr(&handle->base, names[NAME_VALUE], value)) {
        Py_XDECREF(value);
        return NULL;
    }
    Py_DECREF(value);
    if (mrc_collect(result) == MRC_OK) {
        mrc_free(result->data);
        result->data = NULL;
        work_release(handle->work);
    }
    Py_RETURN_NONE;
}

static PyObject *watch(struct handle *handle, PyObject *queue) {
    mrc_cq *cq = PyLong_AsVoidPtr(queue);
    if (PyErr_Occurred())
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int status = mrc_cq_watch(cq, (uintptr_t)handle, &handle->work->result);
    PyEval_RestoreThread(thread);
    if (status < MRC_OK && status != status_of(handle->work))
        return raise_made(PyObject_CallMethod(&handle->base, "_refusal", "i", status));
    return PyBool_FromLong(status == MRC_PENDING);
}

static PyObject *get_status(struct handle *handle, void *unused) {
    (void)unused;
    return PyLong_FromLong(status_of(handle->work));
}

static PyMethodDef methods[] = {
    {"wait", METHOD(handle_wait), METH_FASTCALL | METH_KEYWORDS,
     "wait($self, /, timeout=None)\n--\n\nThe result. A TimeoutError ends the wait, not the work."},
    {"done", METHOD(done), METH_NOARGS,
     "done($self, /)\n--\n\nWhether `wait` would return or raise at once."},
    {"_block", METHOD(block), METH_O, NULL},
    {"_hold", METHOD(hold), METH_O, NULL},
    {"_let_go", METHOD(let_go), METH_NOARGS, NULL},
    {"_unpin", METHOD(unpin), METH_NOARGS, NULL},
    {"_take_message", METHOD(take_message), METH_NOARGS, NULL},
    {"_watch", METHOD(watch), METH_O, NULL},
    {0}};

static PyMemberDef members[] = {
    {"_connection", T_OBJECT, offsetof(struct handle, connection), READONLY, NULL},
    {"_address", T_ULONG, offsetof(struct handle, work), READONLY, NULL},
    {0}};

static PyGetSetDef properties[] = {{"_status", (getter)get_status, NULL, NULL, NULL}, {0}};

static PyType_Slot slots[] = {{Py_tp_new, handle_new},
                              {Py_tp_dealloc, handle_dealloc},
                              {Py_tp_traverse, handle_traverse},
                              {Py_tp_methods, methods},
                              {Py_tp_members, members},
                              {Py_tp_getset, properties},
                              {0}};

PyType_Spec handle_spec = {"mrc._transport._calls.Handle", sizeof(struct handle), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
