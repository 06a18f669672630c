#include "bindings.h"

void bind_threads(py::module_ &module) {
    module.def("set_num_threads", [](int n) { check(tach_set_num_threads(n)); });
    module.def("get_num_threads", tach_get_num_threads);
}
