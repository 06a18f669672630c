#include "bindings.h"

extern "C" {
#include "core/result_cache.h"
}

void bind_memory(py::module_ &module) {
    module.def("empty_result_cache", tach_empty_result_cache);
    module.def("memory_in_use", tach_memory_in_use);
    module.def("reset_memory_peak", tach_reset_memory_peak);
    module.def("allocation_count", tach_allocation_count);
}
