#ifndef TACH_CUDA_LT_PRODUCT_H
#define TACH_CUDA_LT_PRODUCT_H

#include "cuda/product/product.h"

/* The whole of a product in one call of cuBLASLt, within TACH_CUDA_ENTER. It has rows, columns and
 * a batch; its activation is ReLU, tanh GELU, or none if there is a residual. Where cuBLASLt is
 * absent or declines, `*done` is left false. */
tach_status tach_lt_multiply(const tach_cuda_product *product, tach_cuda_stream stream, bool *done);

#endif
