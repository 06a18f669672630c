/* Training on the GPU from C: it follows the CPU, repeats itself, and refuses without harm. */
#include <math.h>
#include <stdlib.h>

#include "support.h"
#include "tensortach/cuda_train.h"

enum { ROWS = 600, INPUTS = 11, CLASSES = 3 };

static const tach_train_options sgd = {TACH_CROSS_ENTROPY, TACH_SGD, 0.5, 0.9, 1e-4, 590, true, 7};

static tach_cuda_buffer uploaded(const void *values, size_t bytes) {
    tach_cuda_buffer buffer;
    CHECK_OK(tach_cuda_allocate(bytes, NULL, &buffer));
    CHECK_OK(tach_cuda_upload(buffer.data, values, bytes, NULL));
    return buffer;
}

static const tach_layer *layers_of(tach_cuda_trainer *trainer) {
    const tach_layer *layers = NULL;
    CHECK_OK(tach_cuda_trainer_layers(trainer, &layers));
    return layers;
}

static float distance(const tach_layer *a, const tach_layer *b) {
    float squares = 0;
    for (size_t i = 0; i < a->inputs * a->outputs; i++) {
        squares += (a->weights[i] - b->weights[i]) * (a->weights[i] - b->weights[i]);
    }
    return sqrtf(squares);
}

static void test_following_the_cpu(const test_layers *model, const tach_dataset *on_host,
                                   const tach_dataset *on_gpu, tach_precision precision) {
    const float tolerance = precision == TACH_FLOAT16 ? 4e-3f : 1e-5f;
    tach_trainer *cpu = NULL;
    tach_cuda_trainer *gpu = NULL, *twin = NULL;
    CHECK_OK(tach_trainer_create(model->layers, model->count, &sgd, &cpu));
    CHECK_OK(tach_cuda_trainer_create(model->layers, model->count, &sgd, precision, NULL, &gpu));
    CHECK_OK(tach_cuda_trainer_create(model->layers, model->count, &sgd, precision, NULL, &twin));
    tach_score expected, score, again;
    CHECK_OK(tach_trainer_epoch(cpu, on_host, &expected));
    CHECK_OK(tach_cuda_trainer_epoch(gpu, on_gpu, &score));
    CHECK_OK(tach_cuda_trainer_epoch(twin, on_gpu, &again));
    CHECK(fabs(score.loss / expected.loss - 1) < tolerance && score.loss == again.loss);
    for (size_t i = 0; i < model->count; i++) {
        const tach_layer *wanted = tach_trainer_layers(cpu) + i;
        CHECK(distance(layers_of(gpu) + i, wanted) <
              tolerance * distance(model->layers + i, wanted));
        CHECK(distance(layers_of(gpu) + i, layers_of(twin) + i) == 0);
    }
    CHECK_OK(tach_trainer_evaluate(cpu, on_host, &expected));
    CHECK_OK(tach_cuda_trainer_evaluate(gpu, on_gpu, &score));
    CHECK(fabs(score.loss / expected.loss - 1) < tolerance);
    CHECK(fabs(score.accuracy - expected.accuracy) < 2.5 / (double)ROWS);
    tach_cuda_trainer_free(twin);
    tach_cuda_trainer_free(gpu);
    tach_trainer_free(cpu);
}

static bool always(void *context) { return context == NULL; }

static void test_refusals(const test_layers *model, const tach_dataset *on_host,
                          tach_dataset data) {
    const tach_layer *layers = model->layers;
    tach_cuda_trainer *trainer = NULL;
    CHECK_FAILS(tach_cuda_trainer_create(layers, model->count, &sgd, TACH_INT8, NULL, &trainer),
                TACH_UNSUPPORTED, "not int8");
    CHECK_FAILS(tach_cuda_trainer_create(layers, 1, &sgd, TACH_FLOAT16, NULL, &trainer),
                TACH_INVALID_ARGUMENT, "needs softmax");
    CHECK_OK(tach_cuda_trainer_create(layers, model->count, &sgd, TACH_FLOAT16, NULL, &trainer));

    tach_score score;
    CHECK_FAILS(tach_cuda_trainer_epoch(trainer, on_host, &score), TACH_INVALID_ARGUMENT,
                "x is in host memory");
    CHECK_FAILS(tach_cuda_trainer_step(trainer, &(tach_dataset){1, data.x, on_host->labels, NULL}),
                TACH_INVALID_ARGUMENT, "labels is in host memory");
    const tach_dataset askew = {1, data.x, (const void *)(data.x + 1), NULL};
    CHECK_FAILS(tach_cuda_trainer_step(trainer, &askew), TACH_INVALID_ARGUMENT, "not aligned");
    tach_cuda_trainer_set_stop(trainer, always, NULL);
    CHECK_FAILS(tach_cuda_trainer_epoch(trainer, &data, &score), TACH_STOPPED,
                "after 0 of 600 rows");
    CHECK_OK(tach_cuda_trainer_score(trainer, &score));
    CHECK(isnan(score.loss));

    data.rows = 10;
    const float beyond_half = 1e6f;
    CHECK_OK(tach_cuda_upload((void *)data.x, &beyond_half, sizeof beyond_half, NULL));
    CHECK_OK(tach_cuda_trainer_step(trainer, &data));
    CHECK_FAILS(tach_cuda_trainer_score(trainer, &score), TACH_DIVERGED, "float16's range");
    CHECK(distance(layers_of(trainer), layers) == 0);
    data.x += INPUTS;
    CHECK_OK(tach_cuda_trainer_step(trainer, &data));
    CHECK_OK(tach_cuda_trainer_score(trainer, &score));
    CHECK(score.loss > 0 && distance(layers_of(trainer), layers) > 0);
    tach_cuda_trainer_free(trainer);
}

int main(void) {
    /* The emulator as a card with little shared memory, and blocks enough to share out the sums. */
    CHECK(setenv("EMULATED_GPU_MULTIPROCESSORS", "20", 1) == 0);
    CHECK(setenv("EMULATED_GPU_SHARED_BYTES", "101376", 1) == 0);
    float *x = random_values((size_t)ROWS * INPUTS, 1);
    int64_t labels[ROWS];
    for (size_t i = 0; i < ROWS; i++) {
        labels[i] = (int64_t)(i % CLASSES);
        x[i * INPUTS + i % CLASSES] += 1;
    }
    tach_cuda_buffer x_there = uploaded(x, sizeof(float) * ROWS * INPUTS);
    tach_cuda_buffer labels_there = uploaded(labels, sizeof labels);
    const tach_dataset on_host = {ROWS, x, labels, NULL};
    const tach_dataset on_gpu = {ROWS, x_there.data, labels_there.data, NULL};

    test_layers small = random_layers((size_t[]){INPUTS, 19, CLASSES}, 2, TACH_GELU, TACH_SOFTMAX);
    /* Beyond the shared memory of any card, and beyond the fused kernels. */
    test_layers large =
        random_layers((size_t[]){INPUTS, 128, 97, 128, CLASSES}, 4, TACH_TANH, TACH_SOFTMAX);
    test_layers wide = random_layers((size_t[]){INPUTS, 129, CLASSES}, 2, TACH_TANH, TACH_SOFTMAX);
    test_following_the_cpu(&small, &on_host, &on_gpu, TACH_FLOAT32);
    test_following_the_cpu(&small, &on_host, &on_gpu, TACH_FLOAT16);
    test_following_the_cpu(&large, &on_host, &on_gpu, TACH_FLOAT16);
    test_following_the_cpu(&wide, &on_host, &on_gpu, TACH_FLOAT16);
    test_refusals(&small, &on_host, on_gpu);

    free_layers(&wide);
    free_layers(&large);
    free_layers(&small);
    CHECK_OK(tach_cuda_free(&labels_there, NULL));
    CHECK_OK(tach_cuda_free(&x_there, NULL));
    free(x);
    CHECK(tach_cuda_memory_in_use() == 0 && tach_memory_in_use() == 0);
    return 0;
}
