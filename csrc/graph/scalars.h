/* Single values of any integer type or bool, for the loops that are not worth a copy for each. */
#ifndef TACH_GRAPH_SCALARS_H
#define TACH_GRAPH_SCALARS_H

#include "graph/graph.h"

static inline int64_t tach_integer_at(const void *values, ptrdiff_t index, tach_dtype dtype) {
    if (dtype == TACH_DTYPE_INT64) return ((const int64_t *)values)[index];
    if (dtype == TACH_DTYPE_INT32) return ((const int32_t *)values)[index];
    return ((const unsigned char *)values)[index] != 0;
}

/* Keeps the low bits that fit. */
static inline void tach_set_integer(void *values, ptrdiff_t index, tach_dtype dtype,
                                    uint64_t value) {
    if (dtype == TACH_DTYPE_INT64) {
        ((int64_t *)values)[index] = (int64_t)value;
    } else if (dtype == TACH_DTYPE_INT32) {
        ((int32_t *)values)[index] = (int32_t)value;
    } else {
        ((unsigned char *)values)[index] = value != 0;
    }
}

#endif
