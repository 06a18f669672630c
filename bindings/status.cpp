#include <string>

#include "bindings.h"

static py::object exception_for(tach_status status) {
    if (status == TACH_OUT_OF_MEMORY) return py::reinterpret_borrow<py::object>(PyExc_MemoryError);
    const char *name = status == TACH_UNSUPPORTED    ? "UnsupportedModelError"
                       : status == TACH_DEVICE_ERROR ? "DeviceError"
                                                     : "InputError";
    return py::module_::import("tensortach.base.errors").attr(name);
}

void raise_status(tach_status status) {
    const std::string message = tach_last_error();
    // "%s" decodes leniently: a message may quote a user's bytes, or end in a cut character.
    PyErr_Format(exception_for(status).ptr(), "%s", message.c_str());
    throw py::error_already_set();
}
