#include "cuda/kernels/attention.h"

#include <math.h>

#include "cuda/kernels/tiles.h"
#include "cuda/ops/operands.h"

static tach_sequences sequences_of(const tach_tensor *tensor) {
    return (tach_sequences){tensor->values, tensor->strides[0], tensor->strides[1]};
}

static tach_status prepare(const tach_attention_inputs *inputs, const tach_tensor *y,
                           const tach_tensor *log_sum_exp, tach_attention_parameters *job) {
    const tach_tensor *query = inputs->query, *key = inputs->key, *value = inputs->value;
    const bool *padding = inputs->padding;
    TACH_NEED_ON_GPU(query);
    TACH_NEED_ON_GPU(key);
    TACH_NEED_ON_GPU(value);
    if (padding) TACH_NEED_ARRAY_ON_GPU(padding, key->shape[0] * key->shape[1]);
    TACH_NEED_ON_GPU(log_sum_exp);
    const size_t head_width = tach_width(query) / inputs->heads;
    *job = (tach_attention_parameters){
        .heads = inputs->heads,
        .head_width = head_width,
        .queries = query->shape[1],
        .keys = key->shape[1],
        .scale = (float)(1 / sqrt((double)head_width)),
        .causal = inputs->causal,
        .padding = padding,
        .query = sequences_of(query),
        .key = sequences_of(key),
        .value = sequences_of(value),
        .y = sequences_of(y),
        .log_sum_exp = log_sum_exp->values,
    };
    return TACH_OK;
}

/* Returns the grid for a result with these rows and columns in each head. */
static tach_cuda_grid grid_over(const tach_attention_inputs *inputs, size_t rows, size_t columns) {
    const size_t tiles =
        tach_divide_up(rows, TACH_TILE_SIDE) * tach_divide_up(columns, TACH_TILE_SIDE);
    return (tach_cuda_grid){inputs->query->shape[0] * inputs->heads * tiles, TACH_TILE_THREADS,
                            TACH_TILE_OPERAND_BYTES + TACH_TILE_RESULT_BYTES};
}

tach_status tach_cuda_attention(const tach_attention_inputs *inputs, tach_tensor *y,
                                tach_tensor *log_sum_exp, tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("attention", "tach_attend");
    TACH_TRY(tach_attention_arguments(__func__, inputs, y, log_sum_exp));
    TACH_CUDA_ENTER();
    tach_attention_parameters job;
    TACH_TRY(prepare(inputs, y, log_sum_exp, &job));
    TACH_NEED_ON_GPU(y);
    TACH_CUDA_REGION("attention", 4 * y->size * job.keys,
                     2 * (y->size + inputs->key->size) * sizeof(float), stream);
    return tach_cuda_launch(&kernel, grid_over(inputs, job.queries, job.head_width), &job, stream);
}

tach_status tach_cuda_attention_backward(const tach_attention_inputs *inputs,
                                         const tach_tensor *log_sum_exp, const tach_tensor *grad,
                                         tach_tensor *query_grad, tach_tensor *key_grad,
                                         tach_tensor *value_grad, tach_cuda_stream stream) {
    static tach_cuda_kernel means = TACH_CUDA_KERNEL("attention", "tach_attention_mean_grads");
    static tach_cuda_kernel queries = TACH_CUDA_KERNEL("attention", "tach_attention_query_grads");
    static tach_cuda_kernel keys = TACH_CUDA_KERNEL("attention", "tach_attention_key_grads");
    TACH_TRY(tach_attention_backward_arguments(__func__, inputs, log_sum_exp, grad, query_grad,
                                               key_grad, value_grad));
    TACH_CUDA_ENTER();
    tach_attention_parameters job;
    TACH_TRY(prepare(inputs, grad, log_sum_exp, &job));
    TACH_NEED_ON_GPU(grad);
    TACH_NEED_ON_GPU(query_grad);
    TACH_NEED_ON_GPU(key_grad);
    TACH_NEED_ON_GPU(value_grad);
    TACH_CUDA_REGION("attention_backward", 10 * grad->size * job.keys,
                     (3 * grad->size + 4 * key_grad->size) * sizeof(float), stream);
    TACH_CUDA_SCRATCH(float, mean_grads, log_sum_exp->size, stream);
    job.mean_grads = mean_grads;
    job.query_grad = sequences_of(query_grad);
    job.key_grad = sequences_of(key_grad);
    job.value_grad = sequences_of(value_grad);
    TACH_TRY(tach_cuda_launch(&means, grid_over(inputs, job.queries, 1), &job, stream));
    TACH_TRY(
        tach_cuda_launch(&queries, grid_over(inputs, job.queries, job.head_width), &job, stream));
    return tach_cuda_launch(&keys, grid_over(inputs, job.keys, job.head_width), &job, stream);
}
