#include "bindings.h"
#include "tensortach/cuda_mlp.h"

void bind_cuda_mlp(py::module_ module) { (void)module; }
