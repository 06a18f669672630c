/* Fails the Nth allocation, for every N. */
#include <stdlib.h>

#include "support.h"

typedef struct {
    size_t calls;
    size_t failing_call;
    size_t bytes_held;
} budget;

static void *allocate(void *context, size_t bytes, size_t alignment) {
    budget *left = context;
    if (++left->calls == left->failing_call) return NULL;
    left->bytes_held += bytes;
    return aligned_alloc(alignment, bytes);
}

static void release(void *context, void *block, size_t bytes) {
    ((budget *)context)->bytes_held -= bytes;
    free(block);
}

static tach_status create_and_run(const test_layers *sample, tach_precision precision) {
    const float x[SAMPLE_INPUTS] = {1};
    float y[SAMPLE_OUTPUTS];
    tach_mlp *mlp = NULL;
    tach_workspace *ws = NULL;
    tach_status status = tach_mlp_create(sample->layers, sample->count, precision, &mlp);
    if (status == TACH_OK) status = tach_workspace_create(mlp, 0, &ws);
    if (status == TACH_OK) status = tach_mlp_forward(mlp, ws, x, 1, y);
    tach_workspace_free(ws);
    tach_mlp_free(mlp);
    return status;
}

static void test_every_failure(tach_precision precision) {
    test_layers sample = sample_layers();
    budget state = {0};
    CHECK_OK(tach_set_allocator(&(tach_allocator){allocate, release, &state}));
    CHECK_OK(create_and_run(&sample, precision));
    const size_t calls = state.calls;
    CHECK(calls > sample.count);
    for (size_t n = 1; n <= calls; n++) {
        state = (budget){.failing_call = n};
        CHECK_FAILS(create_and_run(&sample, precision), TACH_OUT_OF_MEMORY, "out of memory");
        CHECK(state.bytes_held == 0 && tach_memory_in_use() == 0);
        CHECK_OK(create_and_run(&sample, precision));
    }
    CHECK_OK(tach_set_allocator(NULL));
    free_layers(&sample);
}

static void test_blocks_go_back_to_their_own_allocator(void) {
    budget state = {0};
    CHECK_OK(tach_set_allocator(&(tach_allocator){allocate, release, &state}));
    tach_mlp *mlp = sample_mlp(TACH_FLOAT32);
    CHECK_OK(tach_set_allocator(NULL));
    CHECK(state.bytes_held > 0 && state.bytes_held == tach_memory_in_use());
    tach_mlp_free(mlp);
    CHECK(state.bytes_held == 0);
}

int main(void) {
    for_each_kernel(test_every_failure);
    test_blocks_go_back_to_their_own_allocator();
    CHECK_FAILS(tach_set_allocator(&(tach_allocator){allocate, NULL, NULL}), TACH_INVALID_ARGUMENT,
                "release");
    return 0;
}
