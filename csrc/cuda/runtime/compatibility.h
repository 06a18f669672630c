/* Decides whether a driver and a card can run a build's kernels. Nothing here needs a GPU. */
#ifndef TACH_CUDA_COMPATIBILITY_H
#define TACH_CUDA_COMPATIBILITY_H

#include "cuda/runtime/images.h"
#include "tensortach/status.h"

/* `driver` is cuDriverGetVersion's result, and `major` and `minor` are the card's compute
 * capability. */
tach_status tach_cuda_check_compatibility(tach_cuda_build build, int driver, int major, int minor);

#endif
