/* y = activation(a * b + bias) + residual, with float32 sums: through cuBLASLt where it can, and by
 * our own kernel elsewhere. It checks no argument and opens no region. */
#ifndef TACH_CUDA_PRODUCT_H
#define TACH_CUDA_PRODUCT_H

#include "cuda/kernels/product.h"
#include "tensortach/cuda.h"

/* cuBLASLt takes a matrix with one stride of 1, and is fastest where every pointer, length and
 * other stride is a multiple of 16 bytes. Any size may be 0. */
tach_status tach_cuda_multiply(const tach_cuda_product *product, tach_cuda_stream stream);

#endif
