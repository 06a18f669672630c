/* The trainer's state, and the helpers that the CPU's and the GPU's trainers share. */
#ifndef TACH_MLP_TRAINER_H
#define TACH_MLP_TRAINER_H

#include "tensortach/train.h"

struct tach_trainer {
    tach_train_options options;
    bool (*should_stop)(void *context);
    void *stop_context;
    uint64_t random_state;
    uint64_t steps;
    /* `parameters` holds all weights and then all biases, so each kind takes one update call. The
     * next three arrays have the same layout, and are NULL if the optimizer does not use them. */
    size_t weight_count;
    size_t bias_count;
    float *parameters;
    float *grads;
    float *means;
    float *squares;
    size_t layer_count;
    tach_layer layers[]; /* views of `parameters` */
};

/* Like tach_trainer_create. If `learns` is false it allocates only `parameters`, for the GPU's
 * trainer, which keeps the other arrays itself. */
tach_status tach_trainer_make(const tach_layer *layers, size_t count,
                              const tach_train_options *options, bool learns, tach_trainer **out);

/* Returns how many of `means` and `squares` the optimizer uses. */
static inline size_t tach_optimizer_arrays(const tach_train_options *options) {
    return options->optimizer == TACH_ADAMW ? 2 : options->momentum != 0;
}

/* Whether the activation's gradient needs its input, and not its output. */
static inline bool tach_saves_input(tach_activation activation) {
    return activation == TACH_GELU || activation == TACH_GELU_TANH || activation == TACH_SILU;
}

/* The checks and the row order of a pass over the data, which are the same on both devices. */
tach_status tach_check_dataset(const tach_dataset *data);
tach_status tach_check_labels(const int64_t *labels, size_t rows, size_t classes);
void tach_order_rows(tach_trainer *learner, size_t *order, size_t rows); /* NULL keeps the order */
tach_status tach_check_stop(const tach_trainer *trainer, size_t rows_done, size_t rows);

/* The buffers of one batch's forward and backward passes. */
typedef struct {
    size_t rows;
    const float *x;
    const int64_t *labels; /* NULL unless the loss takes them as they are */
    const float *targets;
    /* For each layer: the activation's input, if its gradient needs that, and then the output. */
    float *values;
    float *grads[2];
} tach_batch;

/* The floats that `values`, and each of `grads`, need for a row. */
size_t tach_batch_value_width(const tach_trainer *trainer);
size_t tach_batch_grad_width(const tach_trainer *trainer);

/* Runs the batch forward, and leaves the loss's gradient in grads[0]. */
tach_status tach_batch_forward(const tach_trainer *trainer, const tach_batch *batch, double *loss,
                               const float **outputs);

/* After tach_batch_forward: the backward pass, then the optimizer's step. */
tach_status tach_batch_learn(tach_trainer *trainer, const tach_batch *batch);

#endif
