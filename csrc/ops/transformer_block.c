/* A few sequences at a time go through the whole block, so its inner values stay in cache. */
#include "ops/transformer_block.h"

#include "core/allocator.h"
#include "core/pool.h"
#include "kernels/dense.h"
#include "ops/tensor.h"

typedef struct {
    const tach_transformer_block *block;
    size_t length;
    size_t width;
    size_t hidden_width;
    /* Scratch for one group. */
    float *inner; /* query, key and value; then the hidden layer */
    float *mixed;
    float *middle; /* between the two branches */
    float *log_sum_exp;
} block_job;

static tach_tensor sequences_view(const float *values, size_t count, size_t length, size_t width,
                                  size_t row_stride) {
    return (tach_tensor){.values = (float *)values,
                         .rank = 3,
                         .size = count * length * width,
                         .row_major = row_stride == width,
                         .shape = {count, length, width},
                         .strides = {length * row_stride, row_stride, 1}};
}

static tach_status enter(const tach_branch *branch, const tach_tensor *x,
                         tach_activation activation, tach_tensor *y) {
    return tach_packed_linear_forward_normalized(branch->first, x, branch->norm_weight,
                                                 branch->norm_bias, branch->eps, activation, y);
}

static tach_status attend(const block_job *job, size_t first, size_t count) {
    const tach_transformer_block *block = job->block;
    const size_t length = job->length, width = job->width;
    const tach_tensor query = sequences_view(job->inner, count, length, width, 3 * width);
    tach_tensor key = query, value = query;
    key.values += width;
    value.values += 2 * width;
    const bool *padding = block->padding ? block->padding + first * length : NULL;
    const tach_attention_inputs inputs = {&query,       &key,          &value,
                                          block->heads, block->causal, padding};
    tach_tensor mixed = sequences_view(job->mixed, count, length, width, width);
    tach_tensor sums = sequences_view(job->log_sum_exp, count, block->heads, length, length);
    return tach_attention(&inputs, &mixed, &sums);
}

static tach_status run_group(const block_job *job, const tach_tensor *all_x, tach_tensor *all_y,
                             size_t first, size_t count) {
    const tach_branch *attention = &job->block->attention, *forward = &job->block->feed_forward;
    const size_t width = job->width, rows = count * job->length;
    const size_t offset = first * job->length * width;
    const tach_tensor x = tach_matrix_view(all_x->values + offset, rows, width);
    const tach_tensor mixed = tach_matrix_view(job->mixed, rows, width);
    tach_tensor joint = tach_matrix_view(job->inner, rows, 3 * width);
    tach_tensor middle = tach_matrix_view(job->middle, rows, width);
    tach_tensor hidden = tach_matrix_view(job->inner, rows, job->hidden_width);
    tach_tensor y = tach_matrix_view(all_y->values + offset, rows, width);
    TACH_TRY(enter(attention, &x, TACH_IDENTITY, &joint));
    TACH_TRY(attend(job, first, count));
    TACH_TRY(tach_packed_linear_forward(attention->second, &mixed, TACH_IDENTITY, &x, &middle));
    TACH_TRY(enter(forward, &middle, TACH_GELU, &hidden));
    return tach_packed_linear_forward(forward->second, &hidden, TACH_IDENTITY, &middle, &y);
}

tach_status tach_transformer_block_forward(const tach_transformer_block *block,
                                           const tach_tensor *x, tach_tensor *y) {
    TACH_NEED_ROW_MAJOR(x);
    TACH_NEED_RANK(x, 3);
    TACH_NEED_LIKE(y, x);
    TACH_NEED_APART(y, x);
    if (x->size == 0) return TACH_OK;
    const size_t batch = x->shape[0], length = x->shape[1], width = x->shape[2];
    const size_t hidden_width = tach_packed_linear_outputs(block->feed_forward.first);
    const size_t most_rows = TACH_STREAMED_BLOCK_ROWS * (size_t)tach_get_num_threads();
    const size_t groups = tach_divide_up(batch, tach_max(most_rows / length, 1));

    /* In whole cache lines. There are never more heads than columns. */
    const size_t rows = tach_round_up(tach_divide_up(batch, groups) * length, TACH_PANEL_COLUMNS);
    const size_t inner_width = tach_max(3 * width, hidden_width);
    float *inner = tach_allocate_result(rows, (inner_width + 3 * width) * sizeof(float));
    if (!inner) return TACH_OUT_OF_MEMORY;
    float *mixed = inner + rows * inner_width, *middle = mixed + rows * width;
    const block_job job = {block, length, width,  hidden_width,
                           inner, mixed,  middle, middle + rows * width};

    tach_status status = TACH_OK;
    /* Even groups, since a lone row is summed in another order, and threads must change no bit. */
    for (size_t group = 0, first = 0; group < groups && status == TACH_OK; group++) {
        const size_t count = tach_divide_up(batch - first, groups - group);
        status = run_group(&job, x, y, first, count);
        first += count;
    }
    tach_release(inner);
    return status;
}
