/* Describes a matrix product for cuda/product/product.h and product.cu. Strides are in elements. */
#ifndef TACH_CUDA_KERNELS_PRODUCT_H
#define TACH_CUDA_KERNELS_PRODUCT_H

#include <stdbool.h>
#include <stddef.h>

#include "tensortach/types.h"

typedef struct {
    const void *values;
    size_t row_stride, column_stride;
    size_t batch_stride; /* 0 gives every product of a batch the same matrix */
} tach_cuda_matrix;

typedef struct {
    size_t rows, columns, depth;
    size_t batch;               /* the number of products, with contiguous results; 0 means 1 */
    bool half_inputs;           /* a and b; otherwise float32 */
    bool half_output;           /* y, bias and residual; it needs half_inputs */
    tach_cuda_matrix a;         /* (rows, depth) */
    tach_cuda_matrix b;         /* (depth, columns) */
    const void *bias;           /* one for each column, or NULL */
    tach_activation activation; /* any, softmax too */
    const void *residual;       /* laid out as y, or NULL; without an activation it may be y */
    void *y;
    size_t y_stride; /* between rows; what lies past `columns` is left alone */
} tach_cuda_product;

#endif
