/* The base of mrc.Connection. A post that meets anything unusual changes nothing and returns None, so that
 * Python can make it again by the general way, which waits for room and raises the errors. */
#include "calls.h"

enum {
    /* A sweep looks at all work, so one is due only after posts of as much weight: their bytes, and this. */
    OPERATION_WEIGHT = 1 << 16,
    /* Up to here a post keeps the GIL: it is over in microseconds, and taking that back can cost 5 ms. */
    BRIEF_POST = 32768
};

static bool charge(struct poster *poster, Py_ssize_t size) {
    if ((poster->ledger->credit -= OPERATION_WEIGHT + size) >= 0)
        return true;
    PyObject *result = PyObject_CallMethod(&poster->base, "_sweep", NULL);
    Py_XDECREF(result);
    return result;
}

/* A write if there is a `remote`, and otherwise a send, whose tag is `place`. */
static PyObject *post(struct poster *poster, PyObject *buffer, const struct mrc_remote *remote,
                      uint64_t place, int64_t notify) {
    struct pin *pin = pin_quickly(buffer, false);
    if (!pin)
        Py_RETURN_NONE;
    struct handle *handle = handle_create(transfer_type, poster);
    if (!handle) {
        Py_DECREF(&pin->base);
        return NULL;
    }
    const void *data = pin->view.buf;
    size_t size = (size_t)pin->view.len;
    struct mrc_result *result = &handle->work->result;
    ledger_enter(poster->ledger, handle->work, &pin->base);
    PyThreadState *thread = size > BRIEF_POST ? PyEval_SaveThread() : NULL;
    int status = remote ? mrc_write(poster->connection, data, size, remote, place, notify, NULL, 0, result)
                        : mrc_send(poster->connection, data, size, place, NULL, 0, result);
    if (thread)
        PyEval_RestoreThread(thread);
    if (status == MRC_OK && charge(poster, (Py_ssize_t)size))
        return &handle->base;
    Py_DECREF(&handle->base);
    return status == MRC_OK ? NULL : Py_NewRef(Py_None);
}

static bool read_number(PyObject *object, uint64_t *number) {
    if (!PyLong_CheckExact(object))
        return false;
    *number = PyLong_AsUnsignedLongLong(object);
    if (*number != UINT64_MAX || !PyErr_Occurred())
        return true;
    PyErr_Clear();
    return false;
}

/* `offset` and `notify` may be NULL. */
static PyObject *quick_write(struct poster *poster, PyObject *const *given) {
    struct mrc_remote remote;
    uint64_t offset = 0, notify = 0;
    bool notifies = given[NAME_NOTIFY] && given[NAME_NOTIFY] != Py_None;
    PyObject *packed = PyObject_GetAttr(given[NAME_REMOTE], names[NAME_PACKED]);
    bool has_remote = packed && PyBytes_CheckExact(packed) && PyBytes_Size(packed) == sizeof remote;
    if (has_remote)
        memcpy(&remote, PyBytes_AsString(packed), sizeof remote);
    else
        PyErr_Clear();
    Py_XDECREF(packed);
    if (!has_remote || (given[NAME_OFFSET] && !read_number(given[NAME_OFFSET], &offset)) ||
        (notifies && (!read_number(given[NAME_NOTIFY], &notify) || notify > UINT32_MAX)))
        Py_RETURN_NONE;
    return post(poster, given[NAME_SOURCE], &remote, offset, notifies ? (int64_t)notify : MRC_NO_NOTIFY);
}

/* Repeats a call as one of the Python method `_write`. */
static PyObject *write_generally(struct poster *poster, PyObject *const *arguments, Py_ssize_t count,
                                 PyObject *keywords) {
    PyObject *method = PyObject_GetAttrString(&poster->base, "_write");
    PyObject *listed = method ? PyTuple_New(count) : NULL, *named = listed ? PyDict_New() : NULL;
    for (Py_ssize_t index = 0; named && index < count; index++)
        PyTuple_SetItem(listed, index, Py_NewRef(arguments[index]));
    for (Py_ssize_t index = 0; named && keywords && index < PyTuple_Size(keywords); index++)
        if (PyDict_SetItem(named, PyTuple_GetItem(keywords, index), arguments[count + index]))
            Py_CLEAR(named);
    PyObject *transfer = named ? PyObject_Call(method, listed, named) : NULL;
    Py_XDECREF(method);
    Py_XDECREF(listed);
    Py_XDECREF(named);
    return transfer;
}

static PyObject *poster_write(struct poster *poster, PyObject *const *arguments, Py_ssize_t count,
                              PyObject *keywords) {
    if (count != 2)
        return write_generally(poster, arguments, count, keywords);
    PyObject *given[NAME_NOTIFY + 1] = {arguments[0], arguments[1]};
    for (Py_ssize_t index = keywords ? PyTuple_Size(keywords) : 0; index-- > 0;) {
        PyObject *keyword = PyTuple_GetItem(keywords, index);
        if (keyword != names[NAME_OFFSET] && keyword != names[NAME_NOTIFY])
            return write_generally(poster, arguments, count, keywords);
        given[keyword == names[NAME_OFFSET] ? NAME_OFFSET : NAME_NOTIFY] = arguments[count + index];
    }
    PyObject *transfer = quick_write(poster, given);
    if (transfer != Py_None)
        return transfer;
    Py_DECREF(transfer);
    return write_generally(poster, arguments, count, keywords);
}

static PyObject *quick_send(struct poster *poster, PyObject *const *arguments, Py_ssize_t count) {
    uint64_t tag;
    if (!has_arguments(count, 2))
        return NULL;
    return read_number(arguments[1], &tag) ? post(poster, arguments[0], NULL, tag, 0) : Py_NewRef(Py_None);
}

static PyObject *post_receive(struct poster *poster, PyObject *const *arguments, Py_ssize_t count) {
    if (!has_arguments(count, 4))
        return NULL;
    struct pin *pin = Py_IS_TYPE(arguments[1], pin_type) ? (struct pin *)arguments[1] : NULL;
    uint64_t tag, flags;
    if (!PyObject_TypeCheck(arguments[0], handle_type) || (!pin && arguments[1] != Py_None) ||
        !read_number(arguments[2], &tag) || !read_number(arguments[3], &flags))
        return PyErr_Format(PyExc_TypeError, "expected a handle, a pin or None, a tag and flags");
    struct work *work = ((struct handle *)arguments[0])->work;
    Py_ssize_t size = pin ? pin->view.len : 0;
    ledger_enter(poster->ledger, work, Py_NewRef(arguments[1]));
    int status = mrc_recv(poster->connection, pin ? pin->view.buf : NULL, (size_t)size, tag, (unsigned)flags,
                          NULL, 0, &work->result);
    return status != MRC_OK || charge(poster, size) ? PyLong_FromLong(status) : NULL;
}

static PyObject *charge_for(struct poster *poster, PyObject *size) {
    Py_ssize_t bytes = PyLong_AsSsize_t(size);
    return !PyErr_Occurred() && charge(poster, bytes) ? Py_NewRef(Py_None) : NULL;
}

static int poster_init(struct poster *poster, PyObject *arguments, PyObject *keywords) {
    PyObject *ledger;
    (void)keywords;
    if (!PyArg_ParseTuple(arguments, "O!", ledger_type, &ledger))
        return -1;
    if (!poster->ledger)
        poster->ledger = (struct ledger *)Py_NewRef(ledger);
    return 0;
}

static void poster_dealloc(struct poster *poster) {
    Py_XDECREF((PyObject *)poster->ledger);
    free_object(&poster->base);
}

static PyMethodDef methods[] = {
    {"write", METHOD(poster_write), METH_FASTCALL | METH_KEYWORDS,
     "write($self, /, source, remote, *, offset=0, notify=None)\n--\n\n"
     "Writes `source` at a byte offset of the region. Done when the peer has placed every byte.\n\n"
     "Here and in `read`, `send` and `recv`, a list of buffers is taken as one."},
    {"_quick_send", METHOD(quick_send), METH_FASTCALL, NULL},
    {"_post_receive", METHOD(post_receive), METH_FASTCALL, NULL},
    {"_charge", METHOD(charge_for), METH_O, NULL},
    {0}};

static PyMemberDef members[] = {{"_address", T_ULONG, offsetof(struct poster, connection), 0, NULL}, {0}};

static PyType_Slot slots[] = {{Py_tp_new, PyType_GenericNew},  {Py_tp_init, poster_init},
                              {Py_tp_dealloc, poster_dealloc}, {Py_tp_methods, methods},
                              {Py_tp_members, members},        {0}};

PyType_Spec poster_spec = {"mrc._transport._calls.Poster", sizeof(struct poster), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
