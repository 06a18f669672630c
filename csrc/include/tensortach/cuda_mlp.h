#ifndef TENSORTACH_CUDA_MLP_H
#define TENSORTACH_CUDA_MLP_H

#include "tensortach/cuda.h"

#endif
