#include <string>

#include "bindings.h"

void bind_isa(py::module_ &module) {
    module.def("get_isa", [] {
        const char *name = nullptr;
        check(tach_get_isa(&name));
        return name;
    });
    module.def(
        "set_isa", [](const std::string &name) { check(tach_set_isa(name.c_str())); },
        py::arg("name"));
}
