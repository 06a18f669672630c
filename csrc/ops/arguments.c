#include "ops/arguments.h"

#undef TACH_CALLER
#define TACH_CALLER caller

#define NEED_ROWS_OF(table, ids, rows)                                                             \
    do {                                                                                           \
        TACH_NEED_ROW_MAJOR(table);                                                                \
        TACH_NEED_RANK(table, 2);                                                                  \
        TACH_NEED(rows);                                                                           \
        TACH_NEED_LENGTHS(rows, (rows)->shape[0], tach_width(table));                              \
        TACH_NEED_APART(rows, table);                                                              \
        TACH_NEED(ids);                                                                            \
    } while (0)

#define NEED_SEQUENCES(tensor, lengths)                                                            \
    do {                                                                                           \
        TACH_NEED(tensor);                                                                         \
        TACH_NEED_SHAPE_OF(tensor, 3, lengths);                                                    \
        TACH_REQUIRE((tensor)->strides[2] == 1 || (tensor)->size == 0,                             \
                     "the last axis of %s has gaps", #tensor);                                     \
    } while (0)

tach_status tach_binary_arguments(const char *caller, tach_binary_op op, const tach_tensor *a,
                                  const tach_tensor *b, const tach_tensor *y,
                                  size_t (*strides)[TACH_MAX_RANK]) {
    TACH_REQUIRE((unsigned)op <= TACH_DIVIDE, "unknown operation %d", (int)op);
    TACH_NEED(a);
    TACH_NEED(b);
    TACH_NEED_ROW_MAJOR(y);
    TACH_REQUIRE(tach_broadcast_strides(a, 0, y->rank, y->shape, strides[0]) &&
                     tach_broadcast_strides(b, 0, y->rank, y->shape, strides[1]),
                 "%s and %s do not broadcast to %s", TACH_SHAPE_OF(a), TACH_SHAPE_OF(b),
                 TACH_SHAPE_OF(y));
    return TACH_OK;
}

tach_status tach_reduce_arguments(const char *caller, tach_reduction op, const tach_tensor *x,
                                  const tach_tensor *y) {
    TACH_REQUIRE((unsigned)op <= TACH_MAX, "unknown reduction %d", (int)op);
    TACH_NEED_ROW_MAJOR(x);
    TACH_NEED_ROW_MAJOR(y);
    size_t unused[TACH_MAX_RANK];
    TACH_REQUIRE(x->rank == y->rank && tach_broadcast_strides(y, 0, x->rank, x->shape, unused),
                 "%s does not reduce to %s", TACH_SHAPE_OF(x), TACH_SHAPE_OF(y));
    TACH_NEED_APART(y, x);
    return TACH_OK;
}

tach_status tach_matmul_arguments(const char *caller, const tach_tensor *a, const tach_tensor *b,
                                  const tach_tensor *y, size_t (*strides)[TACH_MAX_RANK]) {
    TACH_NEED(a);
    TACH_NEED(b);
    TACH_NEED_ROW_MAJOR(y);
    const bool shapes_agree =
        a->rank >= 2 && b->rank >= 2 && y->rank >= 2 && tach_width(a) == b->shape[b->rank - 2] &&
        a->shape[a->rank - 2] == y->shape[y->rank - 2] && tach_width(b) == tach_width(y) &&
        tach_broadcast_strides(a, 2, y->rank - 2, y->shape, strides[0]) &&
        tach_broadcast_strides(b, 2, y->rank - 2, y->shape, strides[1]);
    TACH_REQUIRE(shapes_agree, "%s by %s does not give %s", TACH_SHAPE_OF(a), TACH_SHAPE_OF(b),
                 TACH_SHAPE_OF(y));
    TACH_NEED_APART(y, a);
    TACH_NEED_APART(y, b);
    return TACH_OK;
}

tach_status tach_linear_arguments(const char *caller, const tach_tensor *x,
                                  const tach_tensor *weight, const tach_tensor *bias,
                                  tach_activation activation, const tach_tensor *residual,
                                  const tach_tensor *y) {
    TACH_NEED(x);
    TACH_NEED(weight);
    TACH_REQUIRE(x->rank == 2 && weight->rank == 2 && tach_width(x) == tach_width(weight),
                 "x %s and weight %s must be (rows, in) and (out, in)", TACH_SHAPE_OF(x),
                 TACH_SHAPE_OF(weight));
    if (bias) TACH_NEED_LENGTHS(bias, weight->shape[0]);
    TACH_TRY(tach_linear_result_arguments(caller, x, weight->shape[0], activation, residual, y));
    TACH_NEED_APART(y, weight);
    return TACH_OK;
}

tach_status tach_linear_result_arguments(const char *caller, const tach_tensor *x, size_t outputs,
                                         tach_activation activation, const tach_tensor *residual,
                                         const tach_tensor *y) {
    TACH_NEED_ACTIVATION(activation);
    TACH_NEED_LENGTHS(y, x->shape[0], outputs);
    TACH_NEED_APART(y, x);
    if (!residual) return TACH_OK;
    TACH_NEED_LIKE(residual, y);
    TACH_NEED_APART(y, residual);
    return TACH_OK;
}

tach_status tach_activate_arguments(const char *caller, tach_activation activation,
                                    const tach_tensor *x, const tach_tensor *y) {
    TACH_NEED_ACTIVATION(activation);
    TACH_NEED_ROW_MAJOR(x);
    TACH_NEED_LIKE(y, x);
    return TACH_OK;
}

tach_status tach_activate_backward_arguments(const char *caller, tach_activation activation,
                                             const tach_tensor *saved, const tach_tensor *grad,
                                             const tach_tensor *x_grad) {
    TACH_NEED_ACTIVATION(activation);
    TACH_NEED_ROW_MAJOR(saved);
    TACH_NEED_LIKE(grad, saved);
    TACH_NEED_LIKE(x_grad, saved);
    return TACH_OK;
}

tach_status tach_layer_norm_arguments(const char *caller, const tach_tensor *x,
                                      const tach_tensor *weight, const tach_tensor *bias,
                                      const tach_tensor *y) {
    TACH_NEED_ROW_MAJOR(x);
    TACH_NEED_LENGTHS(weight, tach_width(x));
    TACH_NEED_LIKE(bias, weight);
    TACH_NEED_LIKE(y, x);
    return TACH_OK;
}

tach_status tach_layer_norm_backward_arguments(const char *caller, const tach_tensor *x,
                                               const tach_tensor *weight, const tach_tensor *grad,
                                               const tach_tensor *x_grad,
                                               const tach_tensor *weight_grad,
                                               const tach_tensor *bias_grad) {
    TACH_NEED_ROW_MAJOR(x);
    TACH_NEED_LENGTHS(weight, tach_width(x));
    TACH_NEED_LIKE(grad, x);
    TACH_NEED_LIKE(x_grad, x);
    TACH_NEED_LIKE(weight_grad, weight);
    TACH_NEED_LIKE(bias_grad, weight);
    return TACH_OK;
}

tach_status tach_embedding_arguments(const char *caller, const tach_tensor *table,
                                     const int64_t *ids, const tach_tensor *y) {
    NEED_ROWS_OF(table, ids, y);
    return TACH_OK;
}

tach_status tach_embedding_backward_arguments(const char *caller, const int64_t *ids,
                                              const tach_tensor *grad,
                                              const tach_tensor *table_grad) {
    NEED_ROWS_OF(table_grad, ids, grad);
    return TACH_OK;
}

tach_status tach_attention_arguments(const char *caller, const tach_attention_inputs *inputs,
                                     const tach_tensor *y, const tach_tensor *log_sum_exp) {
    TACH_NEED(inputs);
    const tach_tensor *query = inputs->query, *key = inputs->key, *value = inputs->value;
    NEED_SEQUENCES(query, query->shape);
    const size_t batch = query->shape[0], queries = query->shape[1], width = query->shape[2];
    TACH_NEED(key);
    const size_t key_shape[] = {batch, key->shape[1], width};
    NEED_SEQUENCES(key, key_shape);
    NEED_SEQUENCES(value, key_shape);
    NEED_SEQUENCES(y, query->shape);
    const size_t heads = inputs->heads;
    TACH_REQUIRE(heads > 0 && width > 0 && width % heads == 0,
                 "%zu heads do not divide a width of %zu", heads, width);
    TACH_NEED_LENGTHS(log_sum_exp, batch, heads, queries);
    return TACH_OK;
}

tach_status
tach_attention_backward_arguments(const char *caller, const tach_attention_inputs *inputs,
                                  const tach_tensor *log_sum_exp, const tach_tensor *grad,
                                  const tach_tensor *query_grad, const tach_tensor *key_grad,
                                  const tach_tensor *value_grad) {
    TACH_TRY(tach_attention_arguments(caller, inputs, grad, log_sum_exp));
    NEED_SEQUENCES(query_grad, inputs->query->shape);
    NEED_SEQUENCES(key_grad, inputs->key->shape);
    NEED_SEQUENCES(value_grad, inputs->key->shape);
    return TACH_OK;
}

tach_status tach_cross_entropy_arguments(const char *caller, const tach_tensor *logits,
                                         const int64_t *labels, const tach_tensor *probabilities,
                                         const double *loss, const tach_tensor *grad) {
    TACH_NEED_ROW_MAJOR(logits);
    TACH_REQUIRE(logits->rank == 2 && logits->shape[1] > 0, "logits %s must be (rows, classes)",
                 TACH_SHAPE_OF(logits));
    TACH_REQUIRE(!labels != !probabilities, "%s", "give either labels or probabilities");
    if (probabilities) TACH_NEED_LIKE(probabilities, logits);
    TACH_NEED(loss);
    if (grad) {
        TACH_NEED_LIKE(grad, logits);
        TACH_NEED_APART(grad, logits);
    }
    return TACH_OK;
}

tach_status tach_squared_error_arguments(const char *caller, const tach_tensor *outputs,
                                         const tach_tensor *targets, const double *loss,
                                         const tach_tensor *grad) {
    TACH_NEED_ROW_MAJOR(outputs);
    TACH_NEED_LIKE(targets, outputs);
    TACH_NEED(loss);
    if (grad) TACH_NEED_LIKE(grad, outputs);
    return TACH_OK;
}

tach_status tach_adamw_arguments(const char *caller, tach_adamw_step step,
                                 const tach_tensor *parameter, const tach_tensor *grad,
                                 const tach_tensor *mean, const tach_tensor *square) {
    TACH_REQUIRE(step.step > 0, "%s", "steps count from 1");
    TACH_REQUIRE(step.beta1 >= 0 && step.beta1 < 1 && step.beta2 >= 0 && step.beta2 < 1,
                 "the betas, %g and %g, must be in [0, 1)", step.beta1, step.beta2);
    TACH_NEED_ROW_MAJOR(parameter);
    TACH_NEED_LIKE(grad, parameter);
    TACH_NEED_LIKE(mean, parameter);
    TACH_NEED_LIKE(square, parameter);
    return TACH_OK;
}

tach_status tach_sgd_arguments(const char *caller, tach_sgd_step step, const tach_tensor *parameter,
                               const tach_tensor *grad, const tach_tensor *velocity) {
    TACH_NEED_ROW_MAJOR(parameter);
    TACH_NEED_LIKE(grad, parameter);
    if (velocity || step.momentum != 0) TACH_NEED_LIKE(velocity, parameter);
    return TACH_OK;
}
