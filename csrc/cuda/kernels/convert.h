/* The parameters of convert.cu. */
#ifndef TACH_CUDA_KERNELS_CONVERT_H
#define TACH_CUDA_KERNELS_CONVERT_H

#include <stddef.h>

typedef struct {
    const void *from;
    void *to;
    size_t count;
} tach_convert_parameters;

#endif
