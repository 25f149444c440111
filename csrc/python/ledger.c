/* Keeps alive what the library has borrowed, whatever becomes of the application's handles. */
#include "calls.h"

static void append(struct work *head, struct work *work) {
    work->previous = head->previous;
    work->next = head;
    head->previous = head->previous->next = work;
}

static void detach(struct work *work) {
    if (!work->next)
        return;
    work->previous->next = work->next;
    work->next->previous = work->previous;
    work->previous = work->next = NULL;
}

void ledger_enter(struct ledger *ledger, struct work *work, PyObject *held) {
    work->result.status = MRC_PENDING;
    work->held = held;
    append(&ledger->head, work);
}

void work_release(struct work *work) {
    PyObject *held = work->held;
    work->held = NULL;
    detach(work);
    if (work->orphaned) {
        if (status_of(work) == MRC_OK)
            mrc_free(work->result.data);
        PyMem_Free(work);
    }
    Py_XDECREF(held); /* last, as another thread may run meanwhile */
}

void work_abandon(struct work *work) {
    work->orphaned = true;
    if (!work->result.verb || status_of(work) <= MRC_OK)
        work_release(work);
}

/* Returns how many remain. Releasing can change the ledger, so what is due is first set aside. */
static Py_ssize_t release_finished(struct ledger *ledger) {
    struct work due = {.previous = &due, .next = &due};
    Py_ssize_t remaining = 0;
    for (struct work *work = ledger->head.next, *next; work != &ledger->head; work = next) {
        next = work->next;
        if (status_of(work) > MRC_OK) {
            remaining++;
        } else {
            detach(work);
            append(&due, work);
        }
    }
    while (due.next != &due)
        work_release(due.next); // NOLINT(clang-analyzer-core.StackAddressEscape): all are detached
    return remaining;
}

static PyObject *sweep(struct ledger *ledger, PyObject *unused) {
    (void)unused;
    return PyLong_FromSsize_t(release_finished(ledger));
}

static PyObject *forget(struct ledger *ledger, PyObject *unused) {
    (void)unused;
    while (ledger->head.next != &ledger->head)
        work_release(ledger->head.next);
    Py_RETURN_NONE;
}

static PyObject *ledger_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    struct ledger *ledger = (struct ledger *)PyType_GenericNew(type, arguments, keywords);
    if (ledger)
        ledger->head.previous = ledger->head.next = &ledger->head;
    return (PyObject *)ledger;
}

/* Work that is still pending leaks, as the library may yet write to it. */
static void ledger_dealloc(struct ledger *ledger) {
    release_finished(ledger);
    while (ledger->head.next != &ledger->head)
        detach(ledger->head.next);
    free_object(&ledger->base);
}

static PyMethodDef methods[] = {
    {"sweep", METHOD(sweep), METH_NOARGS, NULL}, {"forget", METHOD(forget), METH_NOARGS, NULL}, {0}};

static PyMemberDef members[] = {{"credit", T_LONGLONG, offsetof(struct ledger, credit), 0, NULL}, {0}};

static PyType_Slot slots[] = {{Py_tp_new, ledger_new},
                              {Py_tp_dealloc, ledger_dealloc},
                              {Py_tp_methods, methods},
                              {Py_tp_members, members},
                              {0}};

PyType_Spec ledger_spec = {"mrc._transport._calls.Ledger", sizeof(struct ledger), 0, Py_TPFLAGS_DEFAULT,
                           slots};
