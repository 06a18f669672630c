/* Tensor operations, forward and backward. Each reports to the profiler.
 *
 * The caller supplies the outputs, with the right shapes. Tensors must be contiguous and row-major,
 * unless a function says that it takes any strides. An output must not overlap an input, unless a
 * function says that it may be that input. A failed call leaves its inputs unchanged. */
#ifndef TENSORTACH_OPS_H
#define TENSORTACH_OPS_H

#include <stdbool.h>
#include <stdint.h>

#include "tensortach/tensor.h"

typedef enum tach_binary_op {
    TACH_ADD = 0,
    TACH_SUBTRACT = 1,
    TACH_MULTIPLY = 2,
    TACH_DIVIDE = 3
} tach_binary_op;

/* a and b, of any strides, are broadcast to y's shape. y may be either. */
TACH_API tach_status tach_binary(tach_binary_op op, const tach_tensor *a, const tach_tensor *b,
                                 tach_tensor *y);

typedef enum tach_reduction { TACH_SUM = 0, TACH_MAX = 1 } tach_reduction;

/* y has x's rank, with length 1 on the axes to reduce. A sum undoes broadcasting in a gradient. */
TACH_API tach_status tach_reduce(tach_reduction op, const tach_tensor *x, tach_tensor *y);

/* (..., m, k) by (..., k, n), of any strides, with the leading axes broadcast to y's. */
TACH_API tach_status tach_matmul(const tach_tensor *a, const tach_tensor *b, tach_tensor *y);

/* The same, added to what y holds. */
TACH_API tach_status tach_matmul_add(const tach_tensor *a, const tach_tensor *b, tach_tensor *y);

/* y = activation(x * weight^T + bias) + residual, for x (rows, in) and weight (out, in) of any
 * strides. bias and residual may be NULL. */
TACH_API tach_status tach_linear(const tach_tensor *x, const tach_tensor *weight,
                                 const tach_tensor *bias, tach_activation activation,
                                 const tach_tensor *residual, tach_tensor *y);

/* Packs a copy of a weight and a bias (or NULL) for repeated use. Threads may share it. On failure
 * `*out` is NULL. */
typedef struct tach_packed_linear tach_packed_linear;
TACH_API tach_status tach_packed_linear_create(const tach_tensor *weight, const tach_tensor *bias,
                                               tach_packed_linear **out);
TACH_API void tach_packed_linear_free(tach_packed_linear *linear);
/* As tach_linear, for row-major x. */
TACH_API tach_status tach_packed_linear_forward(const tach_packed_linear *linear,
                                                const tach_tensor *x, tach_activation activation,
                                                const tach_tensor *residual, tach_tensor *y);
/* Computes tach_layer_norm and then tach_packed_linear_forward, with identical results, while the
 * normalized rows are still in cache. The profiler reports one linear layer. */
TACH_API tach_status tach_packed_linear_forward_normalized(
    const tach_packed_linear *linear, const tach_tensor *x, const tach_tensor *norm_weight,
    const tach_tensor *norm_bias, float eps, tach_activation activation, tach_tensor *y);

/* Softmax is over the last axis. y may be x. */
TACH_API tach_status tach_activate(tach_activation activation, const tach_tensor *x,
                                   tach_tensor *y);

/* `saved` is the input for the two GELUs and SiLU, and the output for the others. x_grad may be
 * grad. */
TACH_API tach_status tach_activate_backward(tach_activation activation, const tach_tensor *saved,
                                            const tach_tensor *grad, tach_tensor *x_grad);

/* Normalizes over the last axis. weight and bias have that axis's length. y may be x. */
TACH_API tach_status tach_layer_norm(const tach_tensor *x, const tach_tensor *weight,
                                     const tach_tensor *bias, float eps, tach_tensor *y);
TACH_API tach_status tach_layer_norm_backward(const tach_tensor *x, const tach_tensor *weight,
                                              float eps, const tach_tensor *grad,
                                              tach_tensor *x_grad, tach_tensor *weight_grad,
                                              tach_tensor *bias_grad);

/* Row i of y (rows, width) is row ids[i] of the table. */
TACH_API tach_status tach_embedding(const tach_tensor *table, const int64_t *ids, tach_tensor *y);
TACH_API tach_status tach_embedding_backward(const int64_t *ids, const tach_tensor *grad,
                                             tach_tensor *table_grad);

/* query is (batch, queries, width), and key and value are (batch, keys, width). These, their
 * gradients and y need to be contiguous only along the last axis, so they can be slices of one
 * array. */
typedef struct tach_attention_inputs {
    const tach_tensor *query;
    const tach_tensor *key;
    const tach_tensor *value;
    size_t heads;        /* they divide the width */
    bool causal;         /* query i sees keys 0 to i */
    const bool *padding; /* (batch, keys), true at keys to ignore; or NULL */
} tach_attention_inputs;

/* y and grad have query's shape; log_sum_exp, which the backward pass takes, is (batch, heads,
 * queries). Memory is linear in the lengths. A query that sees no key gives zeros. */
TACH_API tach_status tach_attention(const tach_attention_inputs *inputs, tach_tensor *y,
                                    tach_tensor *log_sum_exp);
TACH_API tach_status tach_attention_backward(const tach_attention_inputs *inputs,
                                             const tach_tensor *log_sum_exp,
                                             const tach_tensor *grad, tach_tensor *query_grad,
                                             tach_tensor *key_grad, tach_tensor *value_grad);

/* The mean over the rows of logits (rows, classes). Give a class for each row in `labels`, or
 * `probabilities` in the shape of logits, and NULL for the other. `grad` may be NULL. */
TACH_API tach_status tach_cross_entropy(const tach_tensor *logits, const int64_t *labels,
                                        const tach_tensor *probabilities, double *loss,
                                        tach_tensor *grad);

/* The mean over all values. `grad` may be NULL. */
TACH_API tach_status tach_squared_error(const tach_tensor *outputs, const tach_tensor *targets,
                                        double *loss, tach_tensor *grad);

typedef struct tach_adamw_step {
    double learning_rate;
    double beta1;
    double beta2;
    double eps;
    double weight_decay;
    uint64_t step; /* from 1 */
} tach_adamw_step;

typedef struct tach_sgd_step {
    double learning_rate;
    double momentum;
    double weight_decay;
} tach_sgd_step;

/* PyTorch's arithmetic, in place, except that values below 2^-110 become zero. mean, square and
 * velocity start as zeros; velocity may be NULL without momentum. */
TACH_API tach_status tach_adamw_update(tach_adamw_step step, tach_tensor *parameter,
                                       const tach_tensor *grad, tach_tensor *mean,
                                       tach_tensor *square);
TACH_API tach_status tach_sgd_update(tach_sgd_step step, tach_tensor *parameter,
                                     const tach_tensor *grad, tach_tensor *velocity);

#endif
