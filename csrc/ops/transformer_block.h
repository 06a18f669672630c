/* A frozen Transformer block in one call. It serves the Python package, and is not exported. */
#ifndef TACH_OPS_TRANSFORMER_BLOCK_H
#define TACH_OPS_TRANSFORMER_BLOCK_H

#include "tensortach/ops.h"

/* x + second(inner(first(layer_norm(x)))) */
typedef struct {
    const tach_tensor *norm_weight;
    const tach_tensor *norm_bias;
    float eps;
    const tach_packed_linear *first;
    const tach_packed_linear *second;
} tach_branch;

typedef struct {
    tach_branch attention; /* its `first` gives query, key and value, side by side */
    tach_branch feed_forward;
    size_t heads;
    bool causal;
    const bool *padding; /* as in tach_attention_inputs */
} tach_transformer_block;

/* x and y are (batch, length, width). The bits, and the profiler's kernels, are those of the
 * operations that it calls. */
tach_status tach_transformer_block_forward(const tach_transformer_block *block,
                                           const tach_tensor *x, tach_tensor *y);

size_t tach_packed_linear_outputs(const tach_packed_linear *linear);

#endif
