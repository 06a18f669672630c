#ifndef TACH_CUDA_LT_PRODUCT_H
#define TACH_CUDA_LT_PRODUCT_H

#include "cuda/product/product.h"

/* Runs a whole product in one call of cuBLASLt, within TACH_CUDA_ENTER. Its rows, columns and batch
 * must not be 0. Its activation is ReLU, tanh GELU, or none if there is a residual. Where cuBLASLt
 * is absent or declines, `*done` is left false. */
tach_status tach_lt_multiply(const tach_cuda_product *product, tach_cuda_stream stream, bool *done);

#endif
