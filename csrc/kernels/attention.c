#include "kernels/attention.h"

#include <math.h>
#include <string.h>

#include "kernels/gemm.h"

#define BLOCK_QUERIES ((size_t)132)

typedef struct {
    const tach_kernels *kernels;
    const tach_attention_job *job;
    const tach_attention_grads *grads;
    tach_lanes lanes;
} attention_task;

/* Some queries of one head of one sequence, and the keys that any of them sees. */
typedef struct {
    const tach_kernels *kernels;
    const tach_attention_job *job;
    size_t sequence;
    size_t head;
    size_t first;
    size_t queries;
    size_t keys;
    size_t first_sum; /* its place in log_sum_exp */
    float *gemm_scratch;
    float *scores;
} query_block;

static size_t gemm_values(const tach_attention_job *job) {
    const size_t widest = tach_max(job->key_width, job->value_width);
    return tach_gemm_most_scratch_values(
        tach_max(tach_min(BLOCK_QUERIES, job->queries), tach_max(job->keys, widest)));
}

static size_t score_values(const tach_attention_job *job) {
    return tach_round_up(tach_min(BLOCK_QUERIES, job->queries) * job->keys, TACH_PANEL_COLUMNS);
}

/* A lane holds the products' scratch, a block of scores and, going backward, their gradients. */
size_t tach_attention_scratch_values(const tach_attention_job *job, bool is_backward) {
    return gemm_values(job) + (is_backward ? 2 : 1) * score_values(job);
}

static query_block block_at(const attention_task *task, size_t head_index, size_t first,
                            size_t thread) {
    const tach_attention_job *job = task->job;
    const size_t queries = tach_min(BLOCK_QUERIES, job->queries - first);
    float *scratch = tach_lane(task->lanes, thread);
    return (query_block){
        .kernels = task->kernels,
        .job = job,
        .sequence = head_index / job->heads,
        .head = head_index % job->heads,
        .first = first,
        .queries = queries,
        .keys = job->causal ? tach_min(job->keys, first + queries) : job->keys,
        .first_sum = head_index * job->queries + first,
        .gemm_scratch = scratch,
        .scores = scratch + gemm_values(job),
    };
}

/* This head's matrix, from `row` on. */
static tach_matrix head_of(const query_block *block, const tach_heads *t, size_t row) {
    const size_t offset =
        block->sequence * t->sequence_stride + block->head * t->head_stride + row * t->row_stride;
    return (tach_matrix){t->values + offset, t->row_stride, 1};
}

static tach_matrix score_matrix(const query_block *block, const float *scores) {
    return (tach_matrix){scores, block->keys, 1};
}

/* target = the block's rows of `by_query` times the transpose of `by_key`. */
static void pair_up(const query_block *block, const tach_heads *by_query, const tach_heads *by_key,
                    size_t width, float *target) {
    const tach_gemm_job product = {
        .rows = block->queries,
        .columns = block->keys,
        .depth = width,
        .a = head_of(block, by_query, block->first),
        .b = tach_transposed(head_of(block, by_key, 0)),
        .y = target,
        .y_stride = block->keys,
    };
    tach_gemm_alone(block->kernels, &product, block->gemm_scratch);
}

/* The block's rows of `by_query` = weights * by_key. */
static void mix_keys(const query_block *block, const float *weights, const tach_heads *by_key,
                     size_t width, const tach_heads *by_query) {
    const tach_matrix target = head_of(block, by_query, block->first);
    const tach_gemm_job product = {
        .rows = block->queries,
        .columns = width,
        .depth = block->keys,
        .a = score_matrix(block, weights),
        .b = head_of(block, by_key, 0),
        .y = (float *)target.values,
        .y_stride = target.row_stride,
    };
    tach_gemm_alone(block->kernels, &product, block->gemm_scratch);
}

/* by_key += the transpose of weights times the block's rows of `by_query`. */
static void add_to_keys(const query_block *block, const float *weights, const tach_heads *by_query,
                        size_t width, const tach_heads *by_key) {
    const tach_matrix target = head_of(block, by_key, 0);
    const tach_gemm_job product = {
        .rows = block->keys,
        .columns = width,
        .depth = block->queries,
        .a = tach_transposed(score_matrix(block, weights)),
        .b = head_of(block, by_query, block->first),
        .addend = target.values,
        .y = (float *)target.values,
        .y_stride = target.row_stride,
    };
    tach_gemm_alone(block->kernels, &product, block->gemm_scratch);
}

static void scale_scores(const query_block *block, float *scores) {
    block->kernels->elementwise->binary(TACH_MULTIPLY, (tach_run){scores, 1},
                                        (tach_run){&block->job->scale, 0}, scores,
                                        block->queries * block->keys);
}

static void hide_keys(const query_block *block, size_t query, float *row) {
    const tach_attention_job *job = block->job;
    for (size_t k = block->first + query + 1; job->causal && k < block->keys; k++)
        row[k] = -INFINITY;
    if (!job->padding) return;
    const unsigned char *padding = job->padding + block->sequence * job->padding_strides[0];
    const size_t step = job->padding_strides[1];
    for (size_t k = 0; k < block->keys; k++) row[k] = padding[k * step] ? -INFINITY : row[k];
}

/* A padding mask is a bias that all queries share. For a sequence without padding it is all zeros,
 * and adding it would take a pass over the scores. */
static bool has_bias(const query_block *block) {
    const tach_attention_job *job = block->job;
    if (!job->bias.values) return false;
    if (job->bias.row_stride != 0) return true;
    const float *bias = head_of(block, &job->bias, 0).values;
    for (size_t k = 0; k < block->keys; k++) {
        if (bias[k * job->bias_column_stride] != 0) return true;
    }
    return false;
}

/* Scores are minus infinity at the keys that a query does not see. */
static void score(const query_block *block, bool scales) {
    const tach_attention_job *job = block->job;
    pair_up(block, &job->query, &job->key, job->key_width, block->scores);
    if (scales) scale_scores(block, block->scores);
    const bool adds_bias = has_bias(block);
    for (size_t q = 0; q < block->queries; q++) {
        float *row = block->scores + q * block->keys;
        if (adds_bias) {
            const tach_run bias = {head_of(block, &job->bias, block->first + q).values,
                                   job->bias_column_stride};
            block->kernels->elementwise->binary(TACH_ADD, (tach_run){row, 1}, bias, row,
                                                block->keys);
        }
        hide_keys(block, q, row);
    }
}

/* The softmax's division waits until the values are mixed, since a query has fewer outputs than it
 * has keys. A query with no key in sight gives zeros. */
static void attend(const query_block *block) {
    const tach_attention_job *job = block->job;
    const tach_elementwise_kernels *kernels = block->kernels->elementwise;
    /* A bias of zeros counts too, so that a sequence rounds alike with and without padding. */
    const bool scales_first = job->bias.values || !(job->scale > 0 && job->scale <= 1);
    tach_softmax_sums sums[BLOCK_QUERIES];
    score(block, scales_first);
    kernels->softmax_terms(block->scores, block->queries, block->keys,
                           scales_first ? 1.0f : job->scale, sums);
    mix_keys(block, block->scores, &job->value, job->value_width, &job->y);
    float totals[BLOCK_QUERIES];
    for (size_t q = 0; q < block->queries; q++) {
        totals[q] = sums[q].total == 0 ? 1.0f : sums[q].total;
        if (job->log_sum_exp)
            job->log_sum_exp[block->first_sum + q] = sums[q].peak + logf(sums[q].total);
    }
    const tach_matrix y = head_of(block, &job->y, block->first);
    const ptrdiff_t stride = (ptrdiff_t)y.row_stride;
    kernels->map(TACH_OP_DIV, &(tach_map_job){{y.values, stride, false},
                                              {totals, 1, true},
                                              (float *)y.values,
                                              stride,
                                              block->queries,
                                              job->value_width});
}

static void forward_blocks(const void *argument, size_t first, size_t end, size_t thread) {
    const attention_task *task = argument;
    const tach_attention_job *job = task->job;
    const size_t blocks = tach_divide_up(job->queries, BLOCK_QUERIES);
    for (size_t item = first; item < end; item++) {
        const query_block block =
            block_at(task, item / blocks, item % blocks * BLOCK_QUERIES, thread);
        attend(&block);
    }
}

static void backward_block(const query_block *block, const tach_attention_grads *grads) {
    const tach_attention_job *job = block->job;
    const tach_elementwise_kernels *kernels = block->kernels->elementwise;
    float *weights = block->scores, *score_grads = block->scores + score_values(job);
    const float *log_sum_exp = job->log_sum_exp + block->first_sum;
    score(block, true);
    for (size_t q = 0; q < block->queries; q++) {
        float *row = weights + q * block->keys;
        if (log_sum_exp[q] == -INFINITY) {
            memset(row, 0, block->keys * sizeof(float));
        } else {
            kernels->exp_below(row, block->keys, log_sum_exp[q]);
        }
    }
    add_to_keys(block, weights, &job->y, job->value_width, &grads->value);
    pair_up(block, &job->y, &job->value, job->value_width, score_grads);
    kernels->activate_backward(TACH_SOFTMAX, weights, score_grads, score_grads, block->queries,
                               block->keys);
    scale_scores(block, score_grads);
    mix_keys(block, score_grads, &job->key, job->key_width, &grads->query);
    add_to_keys(block, score_grads, &job->query, job->key_width, &grads->key);
}

/* A head's blocks all add to the same keys, so one thread takes them in order. */
static void backward_heads(const void *argument, size_t first, size_t end, size_t thread) {
    const attention_task *task = argument;
    const tach_attention_job *job = task->job;
    for (size_t head = first; head < end; head++) {
        const query_block start = block_at(task, head, 0, thread);
        for (size_t k = 0; k < job->keys; k++) {
            memset((float *)head_of(&start, &task->grads->key, k).values, 0,
                   job->key_width * sizeof(float));
            memset((float *)head_of(&start, &task->grads->value, k).values, 0,
                   job->value_width * sizeof(float));
        }
        for (size_t query = 0; query < job->queries; query += BLOCK_QUERIES) {
            const query_block block = block_at(task, head, query, thread);
            backward_block(&block, task->grads);
        }
    }
}

void tach_attend(const tach_kernels *kernels, const tach_attention_job *job, tach_lanes lanes) {
    const size_t blocks = job->sequences * job->heads * tach_divide_up(job->queries, BLOCK_QUERIES);
    tach_parallel(tach_lane_threads(lanes, tach_attention_work(job)), blocks, forward_blocks,
                  &(attention_task){kernels, job, NULL, lanes});
}

void tach_attend_backward(const tach_kernels *kernels, const tach_attention_job *job,
                          const tach_attention_grads *grads, tach_lanes lanes) {
    tach_parallel(tach_lane_threads(lanes, tach_attention_work(job)), job->sequences * job->heads,
                  backward_heads, &(attention_task){kernels, job, grads, lanes});
}
