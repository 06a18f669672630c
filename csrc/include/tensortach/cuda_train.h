#ifndef TENSORTACH_CUDA_TRAIN_H
#define TENSORTACH_CUDA_TRAIN_H

#include "tensortach/cuda.h"

#endif
