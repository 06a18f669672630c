/* The parameters of attention.cu. */
#ifndef TACH_CUDA_KERNELS_ATTENTION_H
#define TACH_CUDA_KERNELS_ATTENTION_H

#include <stdbool.h>
#include <stddef.h>

/* An array of shape (batch, length, width), contiguous in its last axis. */
typedef struct {
    float *values;
    size_t batch_stride, row_stride;
} tach_sequences;

typedef struct {
    size_t heads, head_width, queries, keys;
    float scale;
    bool causal;
    const bool *padding;
    tach_sequences query, key, value;
    tach_sequences y; /* in the backward pass, its gradient */
    tach_sequences query_grad, key_grad, value_grad;
    /* Both are (batch, heads, queries). */
    float *log_sum_exp;
    float *mean_grads; /* of a query's weights: their gradients, averaged with those weights */
} tach_attention_parameters;

#endif
