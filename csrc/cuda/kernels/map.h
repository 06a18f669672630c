/* The parameters of map.cu, which gives each value of y from the matching ones of a and b. */
#ifndef TACH_CUDA_KERNELS_MAP_H
#define TACH_CUDA_KERNELS_MAP_H

#include "tensortach/cuda_ops.h"

typedef enum {
    TACH_MAP_FILL, /* takes no input */
    TACH_MAP_COPY,
    TACH_MAP_UNARY,
    TACH_MAP_POWER,
    TACH_MAP_ACTIVATE,
    TACH_MAP_ACTIVATE_BACKWARD, /* a is what was saved, and b the gradient */
    TACH_MAP_BINARY
} tach_map_kind;

typedef struct {
    tach_map_kind kind;
    unsigned choice; /* a tach_unary_op, tach_activation or tach_binary_op */
    float constant;  /* what fills, or the exponent */
} tach_map_function;

enum { TACH_TRANSPOSE_TILE = 32, TACH_TRANSPOSE_THREADS = 256 };

typedef struct {
    tach_map_function function;
    const float *a, *b; /* NULL where unused */
    float *y;
    size_t size, rank;
    size_t shape[TACH_MAX_RANK];
    size_t strides[3][TACH_MAX_RANK]; /* of a, b and y */
} tach_map_parameters;

#endif
