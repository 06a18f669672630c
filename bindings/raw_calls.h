// Helpers for functions that CPython calls directly, without pybind11's dispatch.
#ifndef TACH_BINDINGS_RAW_CALLS_H
#define TACH_BINDINGS_RAW_CALLS_H

#include "bindings.h"

// Takes ownership of a CPython call's result, or throws the call's error if it is null.
inline py::object owned(PyObject *result) {
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
}

// Returns the result of `body`. If that throws, it sets the Python error and returns null.
template <typename Body> PyObject *guarded(const Body &body) {
    try {
        return body().release().ptr();
    } catch (py::error_already_set &error) {
        error.restore();
    } catch (const py::builtin_exception &error) {
        error.set_error();
    } catch (const std::bad_alloc &) {
        PyErr_NoMemory();
    } catch (const std::exception &error) {
        PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
}

// Casts a METH_FASTCALL function for a PyMethodDef.
inline PyCFunction as_method(PyObject *(*function)(PyObject *, PyObject *const *, Py_ssize_t)) {
    return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

#endif
