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

/* Means over the rows, without the L2 term. A row is right when its largest output is at its
 * largest target; a lone output, when it is on its target's side of 0.5. */
typedef struct tach_score {
    double loss;
    double accuracy;
} tach_score;

/* Starts from a copy of the layers. On failure `*out` is NULL. */
TACH_API tach_status tach_trainer_create(const tach_layer *layers, size_t count,
                                         const tach_train_options *options, tach_trainer **out);

/* NULL is allowed. */
TACH_API void tach_trainer_free(tach_trainer *trainer);

/* `should_stop` is asked before each batch; true ends the call with TACH_STOPPED. NULL for none. */
TACH_API void tach_trainer_set_stop(tach_trainer *trainer, bool (*should_stop)(void *context),
                                    void *context);

/* One pass over the data, each batch scored before its step. A batch whose loss is not finite
 * ends it before its step, with TACH_DIVERGED and that loss. The trainer stays usable whatever
 * fails; after TACH_OUT_OF_MEMORY the last step may have reached only some layers. */
TACH_API tach_status tach_trainer_epoch(tach_trainer *trainer, const tach_dataset *data,
                                        tach_score *score);

/* The score of today's weights, as for validation. It too can give TACH_DIVERGED. */
TACH_API tach_status tach_trainer_evaluate(const tach_trainer *trainer, const tach_dataset *data,
                                           tach_score *score);

/* Today's layers, as many as it was given, for tach_mlp_create. They belong to the trainer, and
 * change as it trains. NULL for NULL. */
TACH_API const tach_layer *tach_trainer_layers(const tach_trainer *trainer);

#endif
