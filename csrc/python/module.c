#include "calls.h"

enum {
    POLL_BATCH = 256
};

PyTypeObject *pin_type, *ledger_type, *poster_type, *handle_type;
PyTypeObject *array_type, *byte_view_type, *transfer_type;
PyObject *names[NAME_COUNT];

static PyObject *introduce(PyObject *module, PyObject *arguments) {
    const char *role;
    PyTypeObject *type;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "sO!", &role, &PyType_Type, &type))
        return NULL;
    PyTypeObject **known = !strcmp(role, "array")       ? &array_type
                           : !strcmp(role, "byte view") ? &byte_view_type
                                                        : &transfer_type;
    *known = (PyTypeObject *)Py_NewRef((PyObject *)type);
    Py_RETURN_NONE;
}

static PyObject *quick_pin(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    if (!has_arguments(count, 2))
        return NULL;
    struct pin *pin = pin_quickly(arguments[0], arguments[1] != Py_False);
    return pin ? &pin->base : Py_NewRef(Py_None);
}

static PyObject *poll_queue(PyObject *module, PyObject *queue) {
    struct mrc_result results[POLL_BATCH];
    mrc_cq *cq = PyLong_AsVoidPtr(queue);
    (void)module;
    if (PyErr_Occurred())
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int count = mrc_cq_poll(cq, results, POLL_BATCH, sizeof *results, 0);
    PyEval_RestoreThread(thread);
    PyObject *users = PyList_New(count < 0 ? 0 : count);
    for (int index = 0; users && index < count; index++) {
        PyObject *user = PyLong_FromUnsignedLongLong(results[index].user);
        if (!user || PyList_SetItem(users, index, user))
            Py_CLEAR(users);
    }
    return users;
}

static PyMethodDef functions[] = {{"introduce", introduce, METH_VARARGS, NULL},
                                  {"quick_pin", METHOD(quick_pin), METH_FASTCALL, NULL},
                                  {"poll_queue", poll_queue, METH_O, NULL},
                                  {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "mrc._transport._calls", .m_size = -1,
                                 .m_methods = functions};

static bool intern_names(void) {
    static const char *const texts[NAME_COUNT] = {"source", "remote",    "offset", "notify",  "base",
                                                  "dtype",  "hasobject", "obj",    "_packed", "_value"};
    for (unsigned name = 0; name < NAME_COUNT; name++)
        if (!(names[name] = PyUnicode_InternFromString(texts[name])))
            return false;
    return true;
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    return (*type = (PyTypeObject *)PyType_FromSpec(spec)) && !PyModule_AddType(module, *type);
}

PyMODINIT_FUNC PyInit__calls(void) { // NOLINT(readability-identifier-naming)
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        !(intern_names() && add_type(module, &pin_spec, &pin_type) &&
          add_type(module, &ledger_spec, &ledger_type) && add_type(module, &poster_spec, &poster_type) &&
          add_type(module, &handle_spec, &handle_type)))
        Py_CLEAR(module);
    return module;
}
