/* What a trainer holds. */
#ifndef TACH_MLP_TRAINER_H
#define TACH_MLP_TRAINER_H

#include "tensortach/train.h"

struct tach_trainer {
    tach_train_options options;
    bool (*should_stop)(void *context);
    void *stop_context;
    uint64_t random_state;
    uint64_t steps;
    /* All weights, then all biases, so that one update serves each kind. The three arrays after
     * `parameters` are laid out as it is; the optimizer's are NULL where it does not use them. */
    size_t weight_count;
    size_t bias_count;
    float *parameters;
    float *grads;
    float *means;
    float *squares;
    size_t layer_count;
    tach_layer layers[]; /* views of `parameters` */
};

/* As tach_trainer_create. One that does not learn has `parameters` alone: the GPU's trainer keeps
 * the rest itself. */
tach_status tach_trainer_make(const tach_layer *layers, size_t count,
                              const tach_train_options *options, bool learns, tach_trainer **out);

/* Of `means` and `squares`. */
static inline size_t tach_optimizer_arrays(const tach_train_options *options) {
    return options->optimizer == TACH_ADAMW ? 2 : options->momentum != 0;
}

/* Whether the activation's gradient needs its input, and not its output. */
static inline bool tach_saves_input(tach_activation activation) {
    return activation == TACH_GELU || activation == TACH_GELU_TANH || activation == TACH_SILU;
}

/* The rules of a pass over the data, on either device. */
tach_status tach_check_dataset(const tach_dataset *data);
tach_status tach_check_labels(const int64_t *labels, size_t rows, size_t classes);
void tach_order_rows(tach_trainer *learner, size_t *order, size_t rows); /* NULL keeps the order */
tach_status tach_check_stop(const tach_trainer *trainer, size_t rows_done, size_t rows);

/* Room for a batch on its way forward and back. */
typedef struct {
    size_t rows;
    const float *x;
    const int64_t *labels; /* NULL unless the loss takes them as they are */
    const float *targets;
    /* Each layer's output, after its input to the activation where the gradient needs that. */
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
