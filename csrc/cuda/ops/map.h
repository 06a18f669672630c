#ifndef TACH_CUDA_OPS_MAP_H
#define TACH_CUDA_OPS_MAP_H

#include "cuda/kernels/map.h"

/* y = function(a, b), unchecked. All take any strides; a and b broadcast to y, or are NULL. */
tach_status tach_cuda_map(tach_map_function function, const tach_tensor *a, const tach_tensor *b,
                          const tach_tensor *y, tach_cuda_stream stream);

#endif
