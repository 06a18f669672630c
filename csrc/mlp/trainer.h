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
