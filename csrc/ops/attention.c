/* Multi-head attention, a block of queries at a time, so that only that block's scores exist. */
#include <math.h>
#include <string.h>

#include "core/allocator.h"
#include "core/pool.h"
#include "kernels/gemm.h"
#include "ops/arguments.h"
#include "profiler/kernel_region.h"

#define BLOCK_QUERIES ((size_t)96)

typedef struct {
    const tach_kernels *kernels;
    tach_attention_inputs inputs;
    size_t queries;
    size_t keys;
    size_t head_width;
    float scale;
    float *log_sum_exp;
    const tach_tensor *y; /* going backward, its gradient */
    const tach_tensor *query_grad;
    const tach_tensor *key_grad;
    const tach_tensor *value_grad;
    /* For each thread: the products' scratch, then two blocks of scores. */
    float *scratch;
    size_t gemm_values;
    size_t score_values;
} attention_job;

/* Some queries of one head of one sequence, and the keys that any of them sees. */
typedef struct {
    const attention_job *job;
    size_t sequence;
    size_t head;
    size_t first;
    size_t queries;
    size_t keys;
    float *log_sum_exp;
    float *gemm_scratch;
    float *scores;
} query_block;

static query_block block_at(const attention_job *job, size_t head_index, size_t first,
                            size_t thread) {
    const size_t queries = tach_min(BLOCK_QUERIES, job->queries - first);
    float *scratch = job->scratch + thread * (job->gemm_values + 2 * job->score_values);
    return (query_block){
        .job = job,
        .sequence = head_index / job->inputs.heads,
        .head = head_index % job->inputs.heads,
        .first = first,
        .queries = queries,
        .keys = job->inputs.causal ? tach_min(job->keys, first + queries) : job->keys,
        .log_sum_exp = job->log_sum_exp + head_index * job->queries + first,
        .gemm_scratch = scratch,
        .scores = scratch + job->gemm_values,
    };
}

/* This head's columns of a (batch, length, width) tensor, from `row` on. */
static tach_matrix head_of(const query_block *block, const tach_tensor *t, size_t row) {
    const size_t offset = block->sequence * t->strides[0] + row * t->strides[1] +
                          block->head * block->job->head_width;
    return (tach_matrix){t->values + offset, t->strides[1], 1};
}

static tach_matrix score_matrix(const query_block *block, const float *scores) {
    return (tach_matrix){scores, block->keys, 1};
}

/* target = the block's rows of `by_query` times the transpose of `by_key`. */
static void pair_up(const query_block *block, const tach_tensor *by_query,
                    const tach_tensor *by_key, float *target) {
    const tach_gemm_job product = {
        .rows = block->queries,
        .columns = block->keys,
        .depth = block->job->head_width,
        .a = head_of(block, by_query, block->first),
        .b = tach_transposed(head_of(block, by_key, 0)),
        .y = target,
        .y_stride = block->keys,
    };
    tach_gemm_alone(block->job->kernels, &product, block->gemm_scratch);
}

/* The block's rows of `by_query` = weights * by_key. */
static void mix_keys(const query_block *block, const float *weights, const tach_tensor *by_key,
                     const tach_tensor *by_query) {
    const tach_matrix target = head_of(block, by_query, block->first);
    const tach_gemm_job product = {
        .rows = block->queries,
        .columns = block->job->head_width,
        .depth = block->keys,
        .a = score_matrix(block, weights),
        .b = head_of(block, by_key, 0),
        .y = (float *)target.values,
        .y_stride = target.row_stride,
    };
    tach_gemm_alone(block->job->kernels, &product, block->gemm_scratch);
}

/* by_key += the transpose of weights times the block's rows of `by_query`. */
static void add_to_keys(const query_block *block, const float *weights, const tach_tensor *by_query,
                        const tach_tensor *by_key) {
    const tach_matrix target = head_of(block, by_key, 0);
    const tach_gemm_job product = {
        .rows = block->keys,
        .columns = block->job->head_width,
        .depth = block->queries,
        .a = tach_transposed(score_matrix(block, weights)),
        .b = head_of(block, by_query, block->first),
        .addend = target.values,
        .y = (float *)target.values,
        .y_stride = target.row_stride,
    };
    tach_gemm_alone(block->job->kernels, &product, block->gemm_scratch);
}

static void scale_scores(const query_block *block, float *scores) {
    const attention_job *job = block->job;
    job->kernels->elementwise->binary(TACH_MULTIPLY, (tach_run){scores, 1},
                                      (tach_run){&job->scale, 0}, scores,
                                      block->queries * block->keys);
}

/* Scaled, and minus infinity at the keys that a query does not see. Returns the number of leading
 * queries that see no key at all. */
static size_t score(const query_block *block) {
    const tach_attention_inputs *inputs = &block->job->inputs;
    const size_t keys = block->keys;
    pair_up(block, inputs->query, inputs->key, block->scores);
    scale_scores(block, block->scores);
    const bool *padding =
        inputs->padding ? inputs->padding + block->sequence * block->job->keys : NULL;
    for (size_t q = 0; q < block->queries; q++) {
        float *row = block->scores + q * keys;
        for (size_t k = block->first + q + 1; inputs->causal && k < keys; k++) row[k] = -INFINITY;
        for (size_t k = 0; padding && k < keys; k++) row[k] = padding[k] ? -INFINITY : row[k];
    }
    size_t first_seen = 0;
    while (padding && first_seen < keys && padding[first_seen]) first_seen++;
    if (first_seen == keys) return block->queries;
    return inputs->causal && first_seen > block->first ? first_seen - block->first : 0;
}

static void forward_blocks(const void *argument, size_t first, size_t end, size_t thread) {
    const attention_job *job = argument;
    const size_t blocks = tach_divide_up(job->queries, BLOCK_QUERIES);
    for (size_t item = first; item < end; item++) {
        const query_block block =
            block_at(job, item / blocks, item % blocks * BLOCK_QUERIES, thread);
        const size_t blind = score(&block);
        float *seeing = block.scores + blind * block.keys;
        tach_softmax_sums sums[BLOCK_QUERIES];
        memset(block.scores, 0, blind * block.keys * sizeof(float));
        job->kernels->elementwise->softmax(seeing, seeing, block.queries - blind, block.keys,
                                           block.keys, sums + blind);
        for (size_t q = 0; q < block.queries; q++) {
            block.log_sum_exp[q] = q < blind ? -INFINITY : sums[q].peak + logf(sums[q].total);
        }
        mix_keys(&block, block.scores, job->inputs.value, job->y);
    }
}

static void backward_block(const query_block *block) {
    const attention_job *job = block->job;
    const tach_elementwise_kernels *kernels = job->kernels->elementwise;
    float *weights = block->scores, *score_grads = block->scores + job->score_values;
    const size_t blind = score(block);
    memset(weights, 0, blind * block->keys * sizeof(float));
    for (size_t q = blind; q < block->queries; q++) {
        kernels->exp_below(weights + q * block->keys, block->keys, block->log_sum_exp[q]);
    }
    add_to_keys(block, weights, job->y, job->value_grad);
    pair_up(block, job->y, job->inputs.value, score_grads);
    kernels->activate_backward(TACH_SOFTMAX, weights, score_grads, score_grads, block->queries,
                               block->keys);
    scale_scores(block, score_grads);
    mix_keys(block, score_grads, job->inputs.key, job->query_grad);
    add_to_keys(block, score_grads, job->inputs.query, job->key_grad);
}

/* A head's blocks all add to the same keys, so one thread takes them in order. */
static void backward_heads(const void *argument, size_t first, size_t end, size_t thread) {
    const attention_job *job = argument;
    const size_t head_bytes = job->head_width * sizeof(float);
    for (size_t head = first; head < end; head++) {
        const query_block start = block_at(job, head, 0, thread);
        for (size_t k = 0; k < job->keys; k++) {
            memset((float *)head_of(&start, job->key_grad, k).values, 0, head_bytes);
            memset((float *)head_of(&start, job->value_grad, k).values, 0, head_bytes);
        }
        for (size_t query = 0; query < job->queries; query += BLOCK_QUERIES) {
            const query_block block = block_at(job, head, query, thread);
            backward_block(&block);
        }
    }
}

static tach_status prepare(const tach_attention_inputs *inputs, const tach_tensor *y,
                           const tach_tensor *log_sum_exp, attention_job *job) {
    const size_t queries = inputs->query->shape[1], keys = inputs->key->shape[1];
    const size_t head_width = inputs->query->shape[2] / inputs->heads;
    const size_t block_queries = tach_min(BLOCK_QUERIES, queries);
    *job = (attention_job){
        .inputs = *inputs,
        .queries = queries,
        .keys = keys,
        .head_width = head_width,
        .scale = (float)(1 / sqrt((double)head_width)),
        .log_sum_exp = log_sum_exp->values,
        .y = y,
        .gemm_values =
            tach_gemm_scratch_values(tach_max(block_queries, tach_max(keys, head_width))),
        .score_values = tach_round_up(block_queries * keys, TACH_PANEL_COLUMNS),
    };
    return tach_active_kernels(&job->kernels);
}

/* The multiply-adds of one product over all heads. */
static size_t product_work(const attention_job *job) { return job->inputs.query->size * job->keys; }

static size_t input_bytes(const attention_job *job) {
    return (job->inputs.query->size + 2 * job->inputs.key->size) * sizeof(float);
}

static tach_status run(attention_job *job, size_t items_per_head, tach_task *task) {
    const size_t items = job->inputs.query->shape[0] * job->inputs.heads * items_per_head;
    const size_t threads = tach_threads_for(2 * product_work(job));
    job->scratch =
        tach_allocate_result(threads * (job->gemm_values + 2 * job->score_values), sizeof(float));
    if (!job->scratch) return TACH_OUT_OF_MEMORY;
    tach_parallel(threads, items, task, job);
    tach_release(job->scratch);
    return TACH_OK;
}

tach_status tach_attention(const tach_attention_inputs *inputs, tach_tensor *y,
                           tach_tensor *log_sum_exp) {
    attention_job job;
    TACH_TRY(tach_attention_arguments(__func__, inputs, y, log_sum_exp));
    TACH_TRY(prepare(inputs, y, log_sum_exp, &job));
    TACH_KERNEL_REGION("attention", 4 * product_work(&job),
                       input_bytes(&job) + y->size * sizeof(float));
    return run(&job, tach_divide_up(job.queries, BLOCK_QUERIES), forward_blocks);
}

tach_status tach_attention_backward(const tach_attention_inputs *inputs,
                                    const tach_tensor *log_sum_exp, const tach_tensor *grad,
                                    tach_tensor *query_grad, tach_tensor *key_grad,
                                    tach_tensor *value_grad) {
    attention_job job;
    TACH_TRY(tach_attention_backward_arguments(__func__, inputs, log_sum_exp, grad, query_grad,
                                               key_grad, value_grad));
    TACH_TRY(prepare(inputs, grad, log_sum_exp, &job));
    job.query_grad = query_grad;
    job.key_grad = key_grad;
    job.value_grad = value_grad;
    TACH_KERNEL_REGION("attention_backward", 10 * product_work(&job),
                       2 * input_bytes(&job) + grad->size * sizeof(float));
    return run(&job, 1, backward_heads);
}
