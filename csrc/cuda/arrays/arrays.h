/* The array operations that Python's tensors need beyond cuda_ops.h. They run on the legacy default
 * stream. The caller must check the pointers, and the offsets of a gather or a scatter. */
#ifndef TACH_CUDA_ARRAYS_H
#define TACH_CUDA_ARRAYS_H

#include "cuda/kernels/arrays.h"
#include "tensortach/cuda.h"

enum { TACH_ARRAY_MAX_RANK = 64 };

/* An array or a scalar. Strides are in elements. With `is_number`, only `real` and `whole` are
 * read. */
typedef struct {
    bool is_number;
    float real;
    int64_t whole;
    void *values;
    tach_value_type type;
    size_t rank;
    size_t shape[TACH_ARRAY_MAX_RANK];
    int64_t strides[TACH_ARRAY_MAX_RANK];
} tach_array;

/* `arrays` is y, a, b and c, which are broadcast to y's shape. */
tach_status tach_cuda_array_map(tach_array_map_op op, bool in_floats,
                                const tach_array arrays[TACH_MAP_OPERANDS]);

/* Reduces over the whole length, which may be 0 only for a sum. `parts` and `places` are not read.
 */
tach_status tach_cuda_array_fold(tach_array_fold_parameters fold);

/* Computes the exclusive prefix sums of `count` values, at least one, and their total. */
tach_status tach_cuda_array_scan(const void *values, tach_value_type type, size_t count,
                                 int64_t *sums_before, int64_t *total);

#endif
