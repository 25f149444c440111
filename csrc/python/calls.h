/* mrc._transport._calls: what Python does for every small operation, and cffi would make several times
 * slower. It sees only the public header. The GIL guards all of its state. _calls.pyi describes it. */
#ifndef MRC_PYTHON_CALLS_H
#define MRC_PYTHON_CALLS_H

#define Py_LIMITED_API 0x030B0000 // NOLINT(readability-identifier-naming)
#include <Python.h>
#include <mrc/transport.h>
#include <string.h>
#include <structmember.h>

/* Bytes that stay alive and in place for as long as this does. */
struct pin {
    PyObject base;
    Py_buffer view; /* an export, or only where they lie */
    PyObject *owner;
    PyObject *lock; /* a weak reference to the array that owns them, which stops `resize`; or NULL */
};

/* An operation's result, and what the library borrows for it. It outlives its handle while it is pending. */
struct work {
    struct mrc_result result;
    struct work *previous, *next; /* in its endpoint's ledger; NULL if it is in none */
    PyObject *held;
    bool orphaned;
};

/* One endpoint's work that may be unfinished. */
struct ledger {
    PyObject base;
    struct work head;
    long long credit;
};

struct poster {
    PyObject base;
    struct ledger *ledger;
    mrc_connection *connection;
};

struct handle {
    PyObject base;
    struct poster *connection;
    struct work *work;
};

extern PyType_Spec pin_spec, ledger_spec, poster_spec, handle_spec;
extern PyTypeObject *pin_type, *ledger_type, *poster_type, *handle_type;

/* Python's classes. Each is NULL until it has been introduced. */
extern PyTypeObject *array_type, *byte_view_type, *transfer_type;

enum name {
    NAME_SOURCE, /* the arguments of `write` come first */
    NAME_REMOTE,
    NAME_OFFSET,
    NAME_NOTIFY,
    NAME_BASE,
    NAME_DTYPE,
    NAME_HASOBJECT,
    NAME_OBJ,
    NAME_PACKED,
    NAME_VALUE,
    NAME_COUNT
};

/* Interned strings. */
extern PyObject *names[NAME_COUNT];

/* NULL, with no exception, unless the buffer is of a common kind and fit for the use. */
struct pin *pin_quickly(PyObject *buffer, bool writable);

/* It takes over the reference to `held`. */
void ledger_enter(struct ledger *ledger, struct work *work, PyObject *held);

/* For work that has finished, or was never posted. It may run Python code. */
void work_release(struct work *work);

/* Its handle has gone. */
void work_abandon(struct work *work);

struct handle *handle_create(PyTypeObject *type, struct poster *connection);

static inline int status_of(const struct work *work) {
    return __atomic_load_n(&work->result.status, __ATOMIC_ACQUIRE);
}

/* The end of every `tp_dealloc`. */
static inline void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static inline bool has_arguments(Py_ssize_t given, Py_ssize_t wanted) {
    if (given != wanted)
        PyErr_Format(PyExc_TypeError, "expected %zd arguments, not %zd", wanted, given);
    return given == wanted;
}

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

#endif
