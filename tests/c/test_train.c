/* Training from C: it learns, repeats itself, and stops or refuses without harm. */
#include <math.h>
#include <stdlib.h>

#include "support.h"

enum { ROWS = 203 };

static const tach_train_options sgd = {TACH_CROSS_ENTROPY, TACH_SGD, 0.05, 0.9, 1e-4, 32, true, 7};

static bool same_weights(const tach_layer *a, const tach_layer *b) {
    for (size_t i = 0; i < a->inputs * a->outputs; i++) {
        if (a->weights[i] != b->weights[i]) return false;
    }
    return true;
}

static void test_learning(const test_layers *model, const tach_dataset *data,
                          tach_train_options options) {
    tach_trainer *trainer = NULL, *twin = NULL;
    CHECK_OK(tach_trainer_create(model->layers, model->count, &options, &trainer));
    CHECK_OK(tach_trainer_create(model->layers, model->count, &options, &twin));
    tach_score before, score, after;
    CHECK_OK(tach_trainer_evaluate(trainer, data, &before));
    for (int epoch = 0; epoch < 30; epoch++) {
        CHECK_OK(tach_trainer_epoch(trainer, data, &score));
        CHECK_OK(tach_trainer_epoch(twin, data, &score));
    }
    CHECK_OK(tach_trainer_evaluate(trainer, data, &after));
    CHECK(before.accuracy < 0.5 && after.accuracy > 0.95 && after.loss < before.loss / 5);
    CHECK(same_weights(tach_trainer_layers(trainer), tach_trainer_layers(twin)));

    tach_mlp *mlp = NULL;
    CHECK_OK(tach_mlp_create(tach_trainer_layers(trainer), model->count, TACH_INT8, &mlp));
    tach_mlp_free(mlp);
    tach_trainer_free(twin);
    tach_trainer_free(trainer);
}

static bool count_down(void *left) { return (*(int *)left)-- == 0; }

static void test_refusals(const test_layers *model, tach_dataset data, float *x, int64_t *labels) {
    tach_trainer *trainer = NULL;
    tach_train_options options = sgd;
    options.batch_size = 0;
    CHECK_FAILS(tach_trainer_create(model->layers, model->count, &options, &trainer),
                TACH_INVALID_ARGUMENT, "batch_size");
    CHECK_FAILS(tach_trainer_create(model->layers, 1, &sgd, &trainer), TACH_INVALID_ARGUMENT,
                "needs softmax");
    options.batch_size = SIZE_MAX;
    CHECK_OK(tach_trainer_create(model->layers, model->count, &options, &trainer));

    tach_score score;
    labels[5] = SAMPLE_OUTPUTS;
    CHECK_FAILS(tach_trainer_epoch(trainer, &data, &score), TACH_INVALID_ARGUMENT,
                "labels[5] is 10");
    labels[5] = 0;
    x[9] = NAN;
    CHECK_FAILS(tach_trainer_epoch(trainer, &data, &score), TACH_DIVERGED, "the loss is");
    x[9] = 0;
    int batches_left = 0;
    tach_trainer_set_stop(trainer, count_down, &batches_left);
    CHECK_FAILS(tach_trainer_epoch(trainer, &data, &score), TACH_STOPPED, "after 0 of 203 rows");
    CHECK(same_weights(tach_trainer_layers(trainer), model->layers));
    CHECK_OK(tach_trainer_epoch(trainer, &data, &score));
    CHECK(!same_weights(tach_trainer_layers(trainer), model->layers));
    tach_trainer_free(trainer);
}

int main(void) {
    const size_t widths[] = {SAMPLE_INPUTS, 70, 19, SAMPLE_OUTPUTS};
    test_layers model = random_layers(widths, 3, TACH_GELU, TACH_SOFTMAX);
    float *x = random_values((size_t)ROWS * SAMPLE_INPUTS, 1);
    int64_t labels[ROWS];
    for (size_t i = 0; i < ROWS; i++) {
        labels[i] = (int64_t)(i % SAMPLE_OUTPUTS);
        x[i * SAMPLE_INPUTS + i % SAMPLE_OUTPUTS] += 3;
    }
    const tach_dataset data = {ROWS, x, labels, NULL};
    test_learning(&model, &data, sgd);
    test_learning(&model, &data,
                  (tach_train_options){TACH_SQUARED_ERROR, TACH_ADAMW, 0.01, 0, 0.01, 50, true, 1});
    test_refusals(&model, data, x, labels);
    free(x);
    free_layers(&model);
    CHECK(tach_memory_in_use() == 0);
    return 0;
}
