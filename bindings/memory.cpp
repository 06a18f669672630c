#include "bindings.h"

void bind_memory(py::module_ &module) {
    module.def("memory_in_use", tach_memory_in_use);
    module.def("reset_memory_peak", tach_reset_memory_peak);
    module.def("allocation_count", tach_allocation_count);
}
