/* How GPU work reports itself, as TACH_KERNEL_REGION does on the CPU: the region covers what the
 * rest of the block queues on `stream`. Open it after the arguments are checked. */
#ifndef TACH_CUDA_REGION_H
#define TACH_CUDA_REGION_H

#include "profiler/kernel_region.h"

#define TACH_CUDA_REGION(name, flops, bytes, stream) TACH_KERNEL_REGION(name, flops, bytes)

#endif
