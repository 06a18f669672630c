#include "bindings.h"

PYBIND11_MODULE(_core, module) {
    module.doc() = "tensortach's C library. Private: use the tensortach package.";
    bind_isa(module);
    bind_memory(module);
    bind_mlp(module);
    bind_profiler(module);
    bind_timer(module);
}
