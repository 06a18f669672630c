#include "bindings.h"

void bind_cuda_dlpack(py::module_ module) { (void)module; }
