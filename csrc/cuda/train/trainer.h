/* The state of the GPU's trainer, and its two ways to run a batch: fused, or layer by layer. */
#ifndef TACH_CUDA_TRAINER_H
#define TACH_CUDA_TRAINER_H

#include "cuda/kernels/train.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/memory.h"
#include "mlp/trainer.h"
#include "tensortach/cuda_train.h"

/* These counts are kept in the GPU's memory. */
typedef struct {
    tach_train_tally of_pass, of_steps;
    size_t cancelled_steps;
} tach_train_counts;

struct tach_cuda_trainer {
    /* The options, the shuffling, the count of steps, and the layers as last downloaded. */
    tach_trainer *host;
    tach_cuda_stream stream;
    tach_precision precision;
    tach_cuda_buffer state; /* holds the next four */
    float *parameters;      /* laid out as the host's */
    float *means, *squares; /* NULL where the optimizer does not use them */
    tach_train_counts *counts;
    tach_cuda_buffer halves;    /* the weights' copies at TACH_FLOAT16 */
    tach_cuda_buffer workspace; /* grows to the largest batch */
    /* `fused.layers` is NULL for a model that goes layer by layer. */
    tach_fused_model fused;
    bool on_chip;
    size_t resident_blocks;
};

static inline size_t tach_parameter_count(const tach_cuda_trainer *trainer) {
    return trainer->host->weight_count + trainer->host->bias_count;
}

/* A bump allocator over one block. Without a block it only adds up the sizes, and the arrays are
 * NULL. */
typedef struct {
    char *block;
    size_t bytes; /* SIZE_MAX once they overflow */
} tach_cutter;

void *tach_cut(tach_cutter *cutter, size_t count, size_t size);

/* Grows the workspace to the size that `cutter` has added up, and resets `cutter` to allocate from
 * it. */
tach_status tach_use_workspace(tach_cuda_trainer *trainer, tach_cutter *cutter);

bool tach_fused_takes(const tach_trainer *host);
tach_status tach_fused_prepare(tach_cuda_trainer *trainer);
tach_status tach_layered_prepare(tach_cuda_trainer *trainer);

/* Each queues the batch of `update->scoring`, and sets `update->scoring.blocks`. If `learns`, it
 * ends with the update kernel, which also adds to the tally. */
tach_status tach_fused_batch(tach_cuda_trainer *trainer, tach_train_update *update, bool learns);
tach_status tach_layered_batch(tach_cuda_trainer *trainer, tach_train_update *update, bool learns);

#endif
