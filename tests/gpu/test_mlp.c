/* Inference on the GPU from C: each way to a model, streams and threads, and bad arguments. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "cuda/runtime/device.h"
#include "support.h"
#include "tensortach/cuda_mlp.h"

enum { ROWS = 19, THREADS = 4 };

typedef struct {
    const tach_cuda_mlp *mlp;
    const float *x, *expected;
    size_t rows;
    float tolerance;
} trial;

static void *run_on_own_stream(void *argument) {
    const trial *given = argument;
    const size_t rows = given->rows, outputs = rows * tach_cuda_mlp_output_size(given->mlp);
    bool pushed = false;
    CHECK_OK(tach_cuda_enter(&pushed));
    tach_cuda_stream stream = NULL;
    CHECK_OK(TACH_CU(cuStreamCreate, &stream, TACH_CU_STREAM_NON_BLOCKING));
    tach_cuda_buffer x, y;
    CHECK_OK(tach_cuda_allocate(rows * tach_cuda_mlp_input_size(given->mlp) * 4, stream, &x));
    CHECK_OK(tach_cuda_allocate(outputs * 4, stream, &y));
    CHECK_OK(tach_cuda_upload(x.data, given->x, x.bytes, stream));
    CHECK_OK(tach_cuda_mlp_forward(given->mlp, x.data, TACH_FLOAT32, rows, y.data, TACH_FLOAT32,
                                   stream));
    float *found = calloc(outputs, sizeof *found);
    CHECK(found);
    CHECK_OK(tach_cuda_download(found, y.data, y.bytes, stream));
    for (size_t i = 0; i < outputs; i++)
        CHECK(fabsf(found[i] - given->expected[i]) < given->tolerance);
    free(found);
    CHECK_OK(tach_cuda_free(&x, stream));
    CHECK_OK(tach_cuda_free(&y, stream));
    CHECK_OK(TACH_CU(cuStreamDestroy, stream));
    return NULL;
}

/* It frees both. */
static void check_alike(tach_mlp *on_cpu, tach_cuda_mlp *on_gpu, tach_precision precision) {
    CHECK(tach_cuda_mlp_input_size(on_gpu) == tach_mlp_input_size(on_cpu));
    CHECK(tach_cuda_mlp_output_size(on_gpu) == tach_mlp_output_size(on_cpu));
    float *x = random_values(ROWS * tach_mlp_input_size(on_cpu), 1);
    float *expected = new_outputs(on_cpu, 0, x, ROWS);
    tach_mlp_free(on_cpu);
    trial shared = {on_gpu, x, expected, ROWS, precision == TACH_FLOAT16 ? 2e-3f : 1e-5f};
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, run_on_own_stream, &shared));
    for (size_t i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
    tach_cuda_mlp_free(on_gpu);
    free(expected);
    free(x);
}

static void test_each_way_to_a_model(tach_precision precision) {
    tach_cuda_mlp *on_gpu = NULL;
    tach_mlp *on_cpu = sample_mlp(precision);
    CHECK_OK(tach_cuda_mlp_from_cpu(on_cpu, &on_gpu));
    check_alike(on_cpu, on_gpu, precision);

    const char *path = FIXTURES "/version-1-int8.safetensors";
    CHECK_OK(tach_mlp_load(path, precision, &on_cpu));
    CHECK_OK(tach_cuda_mlp_load(path, precision, &on_gpu));
    check_alike(on_cpu, on_gpu, precision);

    test_layers wide = random_layers((size_t[]){9, 130, 7, 5}, 3, TACH_TANH, TACH_SIGMOID);
    tach_layer layers[] = {wide.layers[0], wide.layers[1], wide.layers[2]};
    layers[0].bias = layers[2].bias = NULL;
    CHECK_OK(tach_mlp_create(layers, 3, precision, &on_cpu));
    CHECK_OK(tach_cuda_mlp_create(layers, 3, precision, &on_gpu));
    free_layers(&wide);
    check_alike(on_cpu, on_gpu, precision);
}

/* One model for each kernel of large batches, so that compute-sanitizer meets them. */
static void test_large_batches(void) {
    const size_t rows = 64 * (size_t)tach_gpu.multiprocessors + 3;
    const size_t widths[][3] = {{32, 64, 16}, {9, 67, 5}, {8, 24, 130}};
    for (size_t i = 0; i < COUNT(widths); i++) {
        test_layers model = random_layers(widths[i], 2, TACH_RELU, TACH_SOFTMAX);
        tach_mlp *on_cpu = NULL;
        tach_cuda_mlp *on_gpu = NULL;
        CHECK_OK(tach_mlp_create(model.layers, 2, TACH_FLOAT16, &on_cpu));
        CHECK_OK(tach_cuda_mlp_from_cpu(on_cpu, &on_gpu));
        float *x = random_values(rows * widths[i][0], 1);
        float *expected = new_outputs(on_cpu, 0, x, rows);
        run_on_own_stream(&(trial){on_gpu, x, expected, rows, 2e-3f});
        free(expected);
        free(x);
        tach_cuda_mlp_free(on_gpu);
        tach_mlp_free(on_cpu);
        free_layers(&model);
    }
}

static void test_bad_models(void) {
    tach_cuda_mlp *mlp = NULL;
    tach_mlp *rounded = sample_mlp(TACH_INT8);
    CHECK_FAILS(tach_cuda_mlp_from_cpu(rounded, &mlp), TACH_UNSUPPORTED, "int8");
    CHECK_FAILS(tach_cuda_mlp_from_cpu(NULL, &mlp), TACH_INVALID_ARGUMENT, "mlp is NULL");
    CHECK_FAILS(tach_cuda_mlp_from_cpu(rounded, NULL), TACH_INVALID_ARGUMENT, "out is NULL");
    CHECK_FAILS(tach_cuda_mlp_create(NULL, 0, TACH_FLOAT16, &mlp), TACH_INVALID_ARGUMENT, "layer");
    CHECK_FAILS(tach_cuda_mlp_load("absent", TACH_FLOAT16, &mlp), TACH_IO_ERROR, "absent");
    CHECK_FAILS(tach_cuda_mlp_load(__FILE__, TACH_INT8, &mlp), TACH_UNSUPPORTED, "int8");
    CHECK(!mlp);
    tach_mlp_free(rounded);
}

static void test_bad_calls(void) {
    test_layers sample = sample_layers();
    tach_cuda_mlp *mlp = NULL;
    CHECK_OK(tach_cuda_mlp_create(sample.layers, sample.count, TACH_FLOAT16, &mlp));
    tach_cuda_buffer buffer;
    CHECK_OK(tach_cuda_allocate(512, NULL, &buffer));
    char *x = buffer.data, *y = x + 256;
    float on_host[SAMPLE_INPUTS] = {0};
#define REFUSED(mlp, x, x_type, rows, y, words)                                                    \
    CHECK_FAILS(tach_cuda_mlp_forward(mlp, x, x_type, rows, y, TACH_FLOAT32, NULL),                \
                TACH_INVALID_ARGUMENT, words)
    REFUSED(NULL, x, TACH_FLOAT32, 1, y, "mlp is NULL");
    REFUSED(mlp, NULL, TACH_FLOAT32, 1, y, "x is NULL");
    REFUSED(mlp, x, TACH_FLOAT32, 1, NULL, "y is NULL");
    REFUSED(mlp, on_host, TACH_FLOAT32, 1, y, "x is in host memory");
    REFUSED(mlp, x, TACH_FLOAT32, 1, on_host, "y is in host memory");
    REFUSED(mlp, x, TACH_INT8, 1, y, "x must hold float32 or float16");
    REFUSED(mlp, x + 2, TACH_FLOAT32, 1, y, "x is not aligned");
    REFUSED(mlp, x + 1, TACH_FLOAT16, 1, y, "x is not aligned");
    REFUSED(mlp, x, TACH_FLOAT32, 2, y, "overlap");
    REFUSED(mlp, y, TACH_FLOAT32, 1, y - 36, "overlap");
    REFUSED(mlp, x, TACH_FLOAT32, SIZE_MAX / 8, y, "no array holds");
    CHECK_OK(tach_cuda_mlp_forward(mlp, NULL, TACH_FLOAT32, 0, NULL, TACH_FLOAT32, NULL));
    CHECK_OK(tach_cuda_free(&buffer, NULL));
    tach_cuda_mlp_free(mlp);
    free_layers(&sample);
}

int main(void) {
    CHECK_OK(tach_cuda_check());
    test_each_way_to_a_model(TACH_FLOAT32);
    test_each_way_to_a_model(TACH_FLOAT16);
    test_large_batches();
    test_bad_models();
    test_bad_calls();
    CHECK(tach_cuda_memory_in_use() == 0);
    CHECK_OK(tach_cuda_trim_pool());
    return 0;
}
