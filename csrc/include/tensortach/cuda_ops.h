#ifndef TENSORTACH_CUDA_OPS_H
#define TENSORTACH_CUDA_OPS_H

#include "tensortach/cuda.h"

#endif
