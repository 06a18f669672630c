/* Training a multilayer perceptron, in float32. One thread uses a trainer at a time. */
#ifndef TENSORTACH_TRAIN_H
#define TENSORTACH_TRAIN_H

#include <stdbool.h>
#include <stdint.h>

#include "tensortach/mlp.h"

typedef struct tach_trainer tach_trainer;

typedef enum tach_loss {
    TACH_CROSS_ENTROPY = 0, /* needs softmax as the last activation */
    TACH_SQUARED_ERROR = 1
} tach_loss;

typedef enum tach_optimizer {
    TACH_SGD = 0,
    TACH_ADAMW = 1 /* with betas 0.9 and 0.999, and eps 1e-8 */
} tach_optimizer;

typedef struct tach_train_options {
    tach_loss loss;
    tach_optimizer optimizer;
    double learning_rate;
    double momentum; /* SGD only */
    /* Decays weights, not biases: through the gradient for SGD, decoupled for AdamW. */
    double l2;
    size_t batch_size;
    bool shuffle;
    uint64_t seed; /* of the shuffling */
} tach_train_options;

/* Give `labels` or `targets`, and NULL for the other. A label stands for its one-hot row. */
typedef struct tach_dataset {
    size_t rows;
    const float *x;        /* (rows, inputs) */
    const int64_t *labels; /* a class for each row */
    const float *targets;  /* (rows, outputs) */
} tach_dataset;

/* The mean loss, without the L2 term, and the accuracy. A row is correct when its largest output is
 * at its largest target. A single output is correct when it is on its target's side of 0.5. */
typedef struct tach_score {
    double loss;
    double accuracy;
} tach_score;

/* Starts from a copy of the layers. On failure `*out` is NULL. */
TACH_API tach_status tach_trainer_create(const tach_layer *layers, size_t count,
                                         const tach_train_options *options, tach_trainer **out);

/* NULL is allowed. */
TACH_API void tach_trainer_free(tach_trainer *trainer);

/* `should_stop` is called before each batch, and inside a batch whose layers take over 2^30
 * multiply-adds for each thread. Returning true ends the call with TACH_STOPPED. NULL removes
 * it. */
TACH_API void tach_trainer_set_stop(tach_trainer *trainer, bool (*should_stop)(void *context),
                                    void *context);

/* Trains for one pass over the data, scoring each batch before its step. If a batch's loss is not
 * finite, it returns TACH_DIVERGED and that loss without taking the step. The trainer stays usable
 * after any failure. After TACH_OUT_OF_MEMORY, or a stop inside a batch, the last step may be only
 * partly applied. */
TACH_API tach_status tach_trainer_epoch(tach_trainer *trainer, const tach_dataset *data,
                                        tach_score *score);

/* Scores the current weights without training, as for validation. It can also return
 * TACH_DIVERGED. */
TACH_API tach_status tach_trainer_evaluate(const tach_trainer *trainer, const tach_dataset *data,
                                           tach_score *score);

/* Returns the current layers, to pass to tach_mlp_create, or NULL for a NULL trainer. They belong
 * to the trainer, and change as it trains. */
TACH_API const tach_layer *tach_trainer_layers(const tach_trainer *trainer);

#endif
