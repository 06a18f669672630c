/* Every function of the GPU that takes an activation refuses those that only the CPU has. */
#include "kernels/activations.h"
#include "tensortach/cuda_mlp.h"
#include "tensortach/cuda_train.h"
#include "twins.h"

static void test_operations(tach_activation activation, const char *message) {
    const twin *x = TWIN(2, 2), *other = TWIN(2, 2), *y = TWIN(2, 2);
    CHECK_FAILS(tach_cuda_activate(activation, x->gpu, y->gpu, stream), TACH_UNSUPPORTED, message);
    CHECK_FAILS(tach_cuda_activate_backward(activation, x->gpu, other->gpu, y->gpu, stream),
                TACH_UNSUPPORTED, message);
    CHECK_FAILS(tach_cuda_linear(x->gpu, other->gpu, NULL, activation, NULL, y->gpu, stream),
                TACH_UNSUPPORTED, message);
    CHECK(twins_agree(y, 0));
    release_twins();
}

static void test_model(tach_activation hidden, tach_activation last, tach_precision precision,
                       const char *message) {
    test_layers model = random_layers(LIST(3, 5, 2), 2, hidden, last);
    tach_cuda_mlp *mlp = NULL;
    CHECK_FAILS(tach_cuda_mlp_create(model.layers, 2, precision, &mlp), TACH_UNSUPPORTED, message);
    tach_mlp *on_cpu = NULL;
    CHECK_OK(tach_mlp_create(model.layers, 2, precision, &on_cpu));
    CHECK_FAILS(tach_cuda_mlp_from_cpu(on_cpu, &mlp), TACH_UNSUPPORTED, message);
    const tach_train_options options = {TACH_SQUARED_ERROR, TACH_SGD, 0.1, .batch_size = 1};
    tach_cuda_trainer *trainer = NULL;
    CHECK_FAILS(tach_cuda_trainer_create(model.layers, 2, &options, precision, stream, &trainer),
                TACH_UNSUPPORTED, message);
    CHECK(!mlp && !trainer && tach_cuda_memory_in_use() == 0);
    tach_mlp_free(on_cpu);
    free_layers(&model);
}

int main(void) {
    start_gpu_tests();
    _Static_assert(TACH_ACTIVATION_COUNT > TACH_SOFTMAX + 1, "some activation is the CPU's alone");
    for (int number = TACH_SOFTMAX + 1; number < TACH_ACTIVATION_COUNT; number++) {
        const tach_activation activation = (tach_activation)number;
        char message[80];
        (void)snprintf(message, sizeof message, "the GPU lacks the activation %s,",
                       tach_activation_names[activation]);
        test_operations(activation, message);
        for (tach_precision precision = TACH_FLOAT32; precision <= TACH_FLOAT16; precision++) {
            test_model(activation, TACH_IDENTITY, precision, message);
            test_model(TACH_RELU, activation, precision, message);
        }
    }
    return 0;
}
