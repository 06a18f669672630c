// A base class whose instances pass each call on to their `_call` attribute, with no Python frame.
#include <cstddef>

#include "raw_calls.h"
#include "unlocked.h"

#include <structmember.h>

namespace caller {
namespace {

struct Object {
    PyObject head;
    PyObject *call;
};

Object *as_object(PyObject *self) { return reinterpret_cast<Object *>(self); }

PyObject *pass_on(PyObject *self, PyObject *positional, PyObject *keywords) {
    const auto function = py::reinterpret_borrow<py::object>(as_object(self)->call);
    if (!function) return PyErr_Format(PyExc_AttributeError, "this object has no _call yet");
    return hang_if_exiting([&] { return PyObject_Call(function.ptr(), positional, keywords); });
}

int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(as_object(self)->call);
    return 0;
}

int clear(PyObject *self) {
    Py_CLEAR(as_object(self)->call);
    return 0;
}

void destroy(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    clear(self);
    type->tp_free(self);
    Py_DECREF(type);
}

} // namespace
} // namespace caller

void bind_caller(py::module_ &module) {
    static PyMemberDef members[] = {
        {"_call", T_OBJECT_EX, offsetof(caller::Object, call), 0, nullptr}, {}};
    PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void *>(caller::pass_on)},
                           {Py_tp_traverse, reinterpret_cast<void *>(caller::traverse)},
                           {Py_tp_clear, reinterpret_cast<void *>(caller::clear)},
                           {Py_tp_dealloc, reinterpret_cast<void *>(caller::destroy)},
                           {Py_tp_members, members},
                           {}};
    PyType_Spec spec = {"tensortach.backend._core.Caller", sizeof(caller::Object), 0,
                        Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
    module.attr("Caller") = owned(PyType_FromSpec(&spec));
}
