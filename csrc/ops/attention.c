/* Multi-head attention on (batch, length, width) tensors, whose heads lie side by side. */
#include "kernels/attention.h"

#include <math.h>

#include "ops/arguments.h"
#include "ops/scratch.h"
#include "profiler/kernel_region.h"

static tach_heads heads_of(const tach_tensor *t, size_t head_width) {
    return (tach_heads){t->values, t->strides[0], head_width, t->strides[1]};
}

static tach_attention_job job_for(const tach_attention_inputs *inputs, const tach_tensor *y,
                                  const tach_tensor *log_sum_exp) {
    const size_t keys = inputs->key->shape[1], width = inputs->query->shape[2] / inputs->heads;
    return (tach_attention_job){
        .sequences = inputs->query->shape[0],
        .heads = inputs->heads,
        .queries = inputs->query->shape[1],
        .keys = keys,
        .key_width = width,
        .value_width = width,
        .scale = (float)(1 / sqrt((double)width)),
        .causal = inputs->causal,
        .query = heads_of(inputs->query, width),
        .key = heads_of(inputs->key, width),
        .value = heads_of(inputs->value, width),
        .padding = (const unsigned char *)inputs->padding,
        .padding_strides = {keys, 1},
        .y = heads_of(y, width),
        .log_sum_exp = log_sum_exp->values,
    };
}

static size_t input_bytes(const tach_attention_inputs *inputs) {
    return (inputs->query->size + 2 * inputs->key->size) * sizeof(float);
}

tach_status tach_attention(const tach_attention_inputs *inputs, tach_tensor *y,
                           tach_tensor *log_sum_exp) {
    const tach_kernels *kernels = NULL;
    TACH_TRY(tach_attention_arguments(__func__, inputs, y, log_sum_exp));
    TACH_TRY(tach_active_kernels(&kernels));
    const tach_attention_job job = job_for(inputs, y, log_sum_exp);
    const size_t work = tach_attention_work(&job);
    TACH_KERNEL_REGION("attention", 2 * work, input_bytes(inputs) + y->size * sizeof(float));
    tach_scratch scratch;
    TACH_TRY(tach_take_scratch(&scratch, work, tach_attention_scratch_values(&job, false)));
    tach_attend(kernels, &job, scratch.lanes);
    tach_return_scratch(&scratch);
    return TACH_OK;
}

tach_status tach_attention_backward(const tach_attention_inputs *inputs,
                                    const tach_tensor *log_sum_exp, const tach_tensor *grad,
                                    tach_tensor *query_grad, tach_tensor *key_grad,
                                    tach_tensor *value_grad) {
    const tach_kernels *kernels = NULL;
    TACH_TRY(tach_attention_backward_arguments(__func__, inputs, log_sum_exp, grad, query_grad,
                                               key_grad, value_grad));
    TACH_TRY(tach_active_kernels(&kernels));
    const tach_attention_job job = job_for(inputs, grad, log_sum_exp);
    const size_t work = tach_attention_work(&job), width = job.key_width;
    const tach_attention_grads grads = {heads_of(query_grad, width), heads_of(key_grad, width),
                                        heads_of(value_grad, width)};
    TACH_KERNEL_REGION("attention_backward", 5 * work,
                       2 * input_bytes(inputs) + grad->size * sizeof(float));
    tach_scratch scratch;
    TACH_TRY(tach_take_scratch(&scratch, work, tach_attention_scratch_values(&job, true)));
    tach_attend_backward(kernels, &job, &grads, scratch.lanes);
    tach_return_scratch(&scratch);
    return TACH_OK;
}
