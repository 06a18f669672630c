/* Arrays of float32 with up to eight axes, for the operations of ops.h. */
#ifndef TENSORTACH_TENSOR_H
#define TENSORTACH_TENSOR_H

#include <stddef.h>

#include "tensortach/status.h"

#define TACH_MAX_RANK 8

typedef struct tach_tensor tach_tensor;

/* Creates a row-major tensor of zeros. Rank 0 holds one value. On failure `*out` is NULL. */
TACH_API tach_status tach_tensor_create(size_t rank, const size_t *shape, tach_tensor **out);

/* Creates a view of the caller's memory, which must outlive it. `strides` are in values, not bytes,
 * and NULL means row-major. To transpose, swap two lengths and their strides. On failure `*out` is
 * NULL. */
TACH_API tach_status tach_tensor_view(float *values, size_t rank, const size_t *shape,
                                      const size_t *strides, tach_tensor **out);

/* NULL is allowed. */
TACH_API void tach_tensor_free(tach_tensor *tensor);

/* The pointers are valid until the tensor is freed. For NULL these give NULL or 0. */
TACH_API float *tach_tensor_values(const tach_tensor *tensor);
TACH_API size_t tach_tensor_rank(const tach_tensor *tensor);
TACH_API const size_t *tach_tensor_shape(const tach_tensor *tensor);
TACH_API size_t tach_tensor_size(const tach_tensor *tensor);

#endif
