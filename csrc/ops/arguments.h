/* Checks each operation's arguments. They read no tensor values, so the CPU and the GPU share them.
 * An error message starts with `caller`. */
#ifndef TACH_OPS_ARGUMENTS_H
#define TACH_OPS_ARGUMENTS_H

#include "ops/tensor.h"

/* Also writes the strides that broadcast a and b over y's axes. */
tach_status tach_binary_arguments(const char *caller, tach_binary_op op, const tach_tensor *a,
                                  const tach_tensor *b, const tach_tensor *y,
                                  size_t (*strides)[TACH_MAX_RANK]);

tach_status tach_reduce_arguments(const char *caller, tach_reduction op, const tach_tensor *x,
                                  const tach_tensor *y);

/* Also writes the strides that broadcast a and b over y's leading axes. */
tach_status tach_matmul_arguments(const char *caller, const tach_tensor *a, const tach_tensor *b,
                                  const tach_tensor *y, size_t (*strides)[TACH_MAX_RANK]);

tach_status tach_linear_arguments(const char *caller, const tach_tensor *x,
                                  const tach_tensor *weight, const tach_tensor *bias,
                                  tach_activation activation, const tach_tensor *residual,
                                  const tach_tensor *y);
/* The subset of those checks that also applies to packed weights. */
tach_status tach_linear_result_arguments(const char *caller, const tach_tensor *x, size_t outputs,
                                         tach_activation activation, const tach_tensor *residual,
                                         const tach_tensor *y);

tach_status tach_activate_arguments(const char *caller, tach_activation activation,
                                    const tach_tensor *x, const tach_tensor *y);
tach_status tach_activate_backward_arguments(const char *caller, tach_activation activation,
                                             const tach_tensor *saved, const tach_tensor *grad,
                                             const tach_tensor *x_grad);

tach_status tach_layer_norm_arguments(const char *caller, const tach_tensor *x,
                                      const tach_tensor *weight, const tach_tensor *bias,
                                      const tach_tensor *y);
tach_status tach_layer_norm_backward_arguments(const char *caller, const tach_tensor *x,
                                               const tach_tensor *weight, const tach_tensor *grad,
                                               const tach_tensor *x_grad,
                                               const tach_tensor *weight_grad,
                                               const tach_tensor *bias_grad);

tach_status tach_embedding_arguments(const char *caller, const tach_tensor *table,
                                     const int64_t *ids, const tach_tensor *y);
tach_status tach_embedding_backward_arguments(const char *caller, const int64_t *ids,
                                              const tach_tensor *grad,
                                              const tach_tensor *table_grad);

tach_status tach_attention_arguments(const char *caller, const tach_attention_inputs *inputs,
                                     const tach_tensor *y, const tach_tensor *log_sum_exp);
tach_status
tach_attention_backward_arguments(const char *caller, const tach_attention_inputs *inputs,
                                  const tach_tensor *log_sum_exp, const tach_tensor *grad,
                                  const tach_tensor *query_grad, const tach_tensor *key_grad,
                                  const tach_tensor *value_grad);

tach_status tach_cross_entropy_arguments(const char *caller, const tach_tensor *logits,
                                         const int64_t *labels, const tach_tensor *probabilities,
                                         const double *loss, const tach_tensor *grad);
tach_status tach_squared_error_arguments(const char *caller, const tach_tensor *outputs,
                                         const tach_tensor *targets, const double *loss,
                                         const tach_tensor *grad);

tach_status tach_adamw_arguments(const char *caller, tach_adamw_step step,
                                 const tach_tensor *parameter, const tach_tensor *grad,
                                 const tach_tensor *mean, const tach_tensor *square);
tach_status tach_sgd_arguments(const char *caller, tach_sgd_step step, const tach_tensor *parameter,
                               const tach_tensor *grad, const tach_tensor *velocity);

#endif
