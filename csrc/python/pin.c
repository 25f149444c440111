/* Pins of the buffers that most operations pass: bytes, bytearrays, plain arrays, and views of those.
 * mrc._transport.memory deals with every other kind, and words the refusals. */
#include "calls.h"

/* A borrowed reference, for an attribute that its object keeps. */
static PyObject *attribute(PyObject *object, PyObject *name) {
    PyObject *value = object ? PyObject_GetAttr(object, name) : NULL;
    Py_XDECREF(value);
    return value;
}

static bool lock_array(struct pin *pin, PyObject *array) {
    PyObject *base = attribute(array, names[NAME_BASE]);
    if (base && Py_IS_TYPE(base, array_type))
        base = attribute(array = base, names[NAME_BASE]);
    return base && (base == Py_None || Py_IS_TYPE(base, byte_view_type)) &&
           (pin->lock = PyWeakref_NewRef(array, NULL));
}

/* It holds the view's owner, since the caller may release the view. */
static bool hold_view(struct pin *pin, PyObject *view, int flags) {
    Py_buffer part;
    if (PyObject_GetBuffer(view, &part, flags | PyBUF_FORMAT | PyBUF_C_CONTIGUOUS))
        return false;
    PyObject *owner = strcmp(part.format, "B") ? NULL : attribute(view, names[NAME_OBJ]);
    bool held = owner && (Py_IS_TYPE(owner, array_type)
                              ? lock_array(pin, owner)
                              : (PyBytes_CheckExact(owner) || PyByteArray_CheckExact(owner)) &&
                                    !PyObject_GetBuffer(owner, &pin->view, PyBUF_SIMPLE));
    pin->owner = Py_XNewRef(owner);
    pin->view.buf = part.buf;
    pin->view.len = part.len;
    pin->view.readonly = part.readonly;
    PyBuffer_Release(&part);
    return held;
}

static bool hold(struct pin *pin, PyObject *buffer, int flags) {
    if (PyBytes_CheckExact(buffer) || PyByteArray_CheckExact(buffer))
        return !PyObject_GetBuffer(buffer, &pin->view, flags);
    if (PyMemoryView_Check(buffer))
        return hold_view(pin, buffer, flags);
    return Py_IS_TYPE(buffer, array_type) &&
           attribute(attribute(buffer, names[NAME_DTYPE]), names[NAME_HASOBJECT]) == Py_False &&
           !PyObject_GetBuffer(buffer, &pin->view, flags) && lock_array(pin, buffer);
}

struct pin *pin_quickly(PyObject *buffer, bool writable) {
    struct pin *pin = (struct pin *)PyType_GenericAlloc(pin_type, 0);
    if (pin && hold(pin, buffer, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE))
        return pin;
    PyErr_Clear();
    Py_XDECREF((PyObject *)pin);
    return NULL;
}

static PyObject *pin_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *exporter;
    (void)keywords;
    if (!PyArg_ParseTuple(arguments, "O", &exporter))
        return NULL;
    struct pin *pin = (struct pin *)PyType_GenericAlloc(type, 0);
    if (pin && PyObject_GetBuffer(exporter, &pin->view, PyBUF_SIMPLE))
        Py_CLEAR(pin);
    return (PyObject *)pin;
}

static void pin_dealloc(struct pin *pin) {
    Py_XDECREF(pin->lock);
    PyBuffer_Release(&pin->view);
    Py_XDECREF(pin->owner);
    free_object(&pin->base);
}

static int pin_export(struct pin *pin, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, &pin->base, pin->view.buf, pin->view.len, pin->view.readonly, flags);
}

static PyMemberDef members[] = {{"address", T_ULONG, offsetof(struct pin, view.buf), READONLY, NULL},
                                {"nbytes", T_PYSSIZET, offsetof(struct pin, view.len), READONLY, NULL},
                                {0}};

static PyType_Slot slots[] = {{Py_tp_new, pin_new},
                              {Py_tp_dealloc, pin_dealloc},
                              {Py_tp_members, members},
                              {Py_bf_getbuffer, pin_export},
                              {0}};

/* The collector does not track it, so it outlasts the finalizers of a cycle. */
PyType_Spec pin_spec = {"mrc._transport._calls.Pin", sizeof(struct pin), 0, Py_TPFLAGS_DEFAULT, slots};
