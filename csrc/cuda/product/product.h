/* y = activation(a * b + bias) + residual, with float32 sums: through cuBLASLt where it can, and by
 * our own kernel elsewhere. It checks no argument and opens no region. */
#ifndef TACH_CUDA_PRODUCT_H
#define TACH_CUDA_PRODUCT_H

#include "cuda/kernels/product.h"
#include "tensortach/cuda.h"

/* cuBLASLt takes no scattered matrix, and is fastest where every pointer, length and other stride
 * is a multiple of 16 bytes. Any size may be 0. With half inputs and ReLU, the first call that uses
 * one of cuBLASLt's algorithms waits for the stream, to learn whether it keeps a NaN. */
tach_status tach_cuda_multiply(const tach_cuda_product *product, tach_cuda_stream stream);

/* Computes the same, but always with our own kernel. */
tach_status tach_cuda_multiply_plainly(const tach_cuda_product *product, tach_cuda_stream stream);

typedef enum { TACH_BY_ROWS, TACH_BY_COLUMNS, TACH_SCATTERED } tach_cuda_order;

/* Tells whether the matrix's rows, or else its columns, are contiguous and do not overlap. */
static inline tach_cuda_order tach_cuda_order_of(const tach_cuda_matrix *matrix, size_t rows,
                                                 size_t columns) {
    if ((columns == 1 || matrix->column_stride == 1) &&
        (rows == 1 || matrix->row_stride >= columns)) {
        return TACH_BY_ROWS;
    }
    if ((rows == 1 || matrix->row_stride == 1) && (columns == 1 || matrix->column_stride >= rows)) {
        return TACH_BY_COLUMNS;
    }
    return TACH_SCATTERED;
}

#endif
