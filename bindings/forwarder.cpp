// The MLP's base class, as backend/forwarder.py states it, but with no Python frame in a call.
#include <array>
#include <cstddef>

#include "raw_calls.h"
#include "unlocked.h"

#include <structmember.h>

namespace {

struct Forwarder {
    PyObject head;
    // An engine's function, which refers to no model: so there is no cycle to collect.
    PyObject *forward;
};

using Arguments = std::array<PyObject *, 3>;
constexpr std::array<const char *, 3> argument_names = {"x", "precision", "out"};
PyObject *default_precision = nullptr;

bool place_keyword(Arguments &arguments, PyObject *name, PyObject *value) {
    for (size_t i = 0; i < arguments.size(); i++) {
        if (arguments[i] || PyUnicode_CompareWithASCIIString(name, argument_names[i]) != 0)
            continue;
        arguments[i] = value;
        return true;
    }
    PyErr_Format(PyExc_TypeError, "forward() got an unknown or repeated argument %R", name);
    return false;
}

PyObject *forward(PyObject *self, PyObject *const *given, Py_ssize_t count, PyObject *keywords) {
    Arguments arguments = {};
    if (count > 3)
        return PyErr_Format(PyExc_TypeError, "forward() takes only x, precision and out");
    for (Py_ssize_t i = 0; i < count; i++) arguments[size_t(i)] = given[i];
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        if (!place_keyword(arguments, PyTuple_GET_ITEM(keywords, i), given[count + i]))
            return nullptr;
    }
    if (!arguments[0]) return PyErr_Format(PyExc_TypeError, "forward() needs x");
    if (!arguments[1]) arguments[1] = default_precision;
    if (!arguments[2]) arguments[2] = Py_None;
    // Held, since another thread may give the model new weights meanwhile.
    const auto function =
        py::reinterpret_borrow<py::object>(reinterpret_cast<Forwarder *>(self)->forward);
    if (!function) return PyErr_Format(PyExc_AttributeError, "this model has no layers yet");
    return hang_if_exiting([&] {
        return PyObject_Vectorcall(function.ptr(), arguments.data(), arguments.size(), nullptr);
    });
}

PyObject *call(PyObject *self, PyObject *positional, PyObject *keywords) {
    if (!keywords) {
        return forward(self, PySequence_Fast_ITEMS(positional), PyTuple_GET_SIZE(positional),
                       nullptr);
    }
    return guarded([&] {
        const py::object method = py::handle(self).attr("forward");
        return owned(
            hang_if_exiting([&] { return PyObject_Call(method.ptr(), positional, keywords); }));
    });
}

void deallocate(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    Py_XDECREF(reinterpret_cast<Forwarder *>(self)->forward);
    type->tp_free(self);
    Py_DECREF(type);
}

} // namespace

void bind_forwarder(py::module_ &module) {
    static PyMethodDef methods[] = {
        {"forward", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(forward)),
         METH_FASTCALL | METH_KEYWORDS,
         "forward($self, x, precision='float32', out=None)\n--\n\nThe outputs for `x`: see the "
         "class."},
        {}};
    static PyMemberDef members[] = {
        {"_forward", T_OBJECT_EX, offsetof(Forwarder, forward), 0, nullptr}, {}};
    PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void *>(call)},
                           {Py_tp_dealloc, reinterpret_cast<void *>(deallocate)},
                           {Py_tp_methods, methods},
                           {Py_tp_members, members},
                           {}};
    PyType_Spec spec = {"tensortach.backend._core.Forwarder", sizeof(Forwarder), 0,
                        Py_TPFLAGS_BASETYPE, slots};
    default_precision = owned(PyUnicode_InternFromString("float32")).release().ptr();
    module.attr("Forwarder") = owned(PyType_FromSpec(&spec));
}
