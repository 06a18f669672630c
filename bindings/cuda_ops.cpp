#include "bindings.h"
#include "tensortach/cuda_ops.h"

void bind_cuda_ops(py::module_ module) { (void)module; }
