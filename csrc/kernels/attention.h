/* Multi-head attention, a block of queries at a time, so that only that block's scores exist. */
#ifndef TACH_KERNELS_ATTENTION_H
#define TACH_KERNELS_ATTENTION_H

#include "kernels/lanes.h"
#include "kernels/table.h"

/* An array of (sequences, heads, rows, columns). Strides count values. */
typedef struct {
    float *values;
    size_t sequence_stride;
    size_t head_stride;
    size_t row_stride;
} tach_heads;

/* y = softmax(scale * query * key^T + bias) * value. A query that sees no key gives zeros. */
typedef struct {
    size_t sequences;
    size_t heads;
    size_t queries;
    size_t keys;
    size_t key_width;
    size_t value_width;
    float scale;
    bool causal;
    tach_heads query;
    tach_heads key;
    tach_heads value;
    tach_heads bias; /* its values may be NULL */
    size_t bias_column_stride;
    const unsigned char *padding; /* (sequences, keys), nonzero at keys to leave out; or NULL */
    size_t padding_strides[2];
    tach_heads y;       /* going backward, its gradient */
    float *log_sum_exp; /* (sequences, heads, queries); going forward, it may be NULL */
} tach_attention_job;

typedef struct {
    tach_heads query;
    tach_heads key;
    tach_heads value;
} tach_attention_grads;

/* The multiply-adds of both products. */
static inline size_t tach_attention_work(const tach_attention_job *job) {
    return job->sequences * job->heads * job->queries * job->keys *
           (job->key_width + job->value_width);
}

/* For each lane: a multiple of 16. */
size_t tach_attention_scratch_values(const tach_attention_job *job, bool is_backward);

void tach_attend(const tach_kernels *kernels, const tach_attention_job *job, tach_lanes lanes);

/* Takes no bias. */
void tach_attend_backward(const tach_kernels *kernels, const tach_attention_job *job,
                          const tach_attention_grads *grads, tach_lanes lanes);

#endif
