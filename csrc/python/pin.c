/* Pins of the buffers that most operations pass: bytes, bytearrays, plain arrays, and views of those.
 * mrc._transport.memory deals with every other kind, and words the refusals. */
#include "calls.h"

static PyObject *name_base, *name_dtype, *name_hasobject, *name_obj;

bool pins_init(void) {
    return (name_base = PyUnicode_InternFromString("base")) &&
           (name_dtype = PyUnicode_InternFromString("dtype")) &&
           (name_hasobject = PyUnicode_InternFromString("hasobject")) &&
           (name_obj = PyUnicode_InternFromString("obj"));
}

/* A borrowed reference, for an attribute that its object keeps. */
static PyObject *attribute(PyObject *object, PyObject *name) {
    PyObject *value = object ? PyObject_GetAttr(object, name) : NULL;
    Py_XDECREF(value);
    return value;
}

static bool lock_array(struct pin *pin, PyObject *array) {
    PyObject *base = attribute(array, name_base);
    if (base && Py_IS_TYPE(base, array_type))
        base = attribute(array = base, name_base);
    return base && (base == Py_None || Py_IS_TYPE(base, byte_view_type)) &&
           (pin->lock = PyWeakref_NewRef(array, NULL));
}

/* Through a view of our own, since the caller may release theirs. */
static bool hold_view(struct pin *pin, PyObject *view, int flags) {
    PyObject *own = PyMemoryView_FromObject(view);
    bool exported = own && !PyObject_GetBuffer(own, &pin->view, flags | PyBUF_FORMAT | PyBUF_C_CONTIGUOUS);
    Py_XDECREF(own);
    PyObject *owner = exported && !strcmp(pin->view.format, "B") ? attribute(own, name_obj) : NULL;
    return owner && (PyBytes_CheckExact(owner) || PyByteArray_CheckExact(owner) ||
                     (Py_IS_TYPE(owner, array_type) && lock_array(pin, owner)));
}

static bool hold(struct pin *pin, PyObject *buffer, int flags) {
    if (PyBytes_CheckExact(buffer) || PyByteArray_CheckExact(buffer))
        return !PyObject_GetBuffer(buffer, &pin->view, flags);
    if (PyMemoryView_Check(buffer))
        return hold_view(pin, buffer, flags);
    return Py_IS_TYPE(buffer, array_type) &&
           attribute(attribute(buffer, name_dtype), name_hasobject) == Py_False &&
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
