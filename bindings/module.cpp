#include "bindings.h"
#include "frames.h"

PYBIND11_MODULE(_core, module) {
    module.doc() = "tensortach's C library. Private: use the tensortach package.";
    prepare_frames();
    bind_isa(module);
    bind_memory(module);
    bind_mlp(module);
}
