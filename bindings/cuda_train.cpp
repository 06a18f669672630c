#include "bindings.h"
#include "tensortach/cuda_train.h"

void bind_cuda_train(py::module_ module) { (void)module; }
