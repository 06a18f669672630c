/* Copies between strided arrays of any type. */
#ifndef TACH_KERNELS_COPY_H
#define TACH_KERNELS_COPY_H

#include "kernels/loops.h"
#include "kernels/table.h"

/* Strides count values, and may be negative or zero. */
typedef struct {
    char *values;
    ptrdiff_t row_stride;
    ptrdiff_t column_stride;
} tach_plane;

/* `value_bytes` is 1, 2, 4 or 8. */
void tach_copy_plane(const tach_kernels *kernels, tach_plane source, tach_plane target, size_t rows,
                     size_t columns, size_t value_bytes);

/* The nest's first array is the source, and its second the target. */
typedef struct {
    const tach_loops *nest;
    size_t repeats;
    size_t value_bytes;
    const char *source;
    char *target;
    size_t threads; /* the most that it may use */
} tach_copy_job;

/* Puts a loop along which the source is contiguous second, so that a transposition is vectorized.
 */
void tach_order_for_copy(tach_loops *nest);

void tach_copy(const tach_kernels *kernels, const tach_copy_job *job);

#endif
