/* Threads share a model, each with its own workspace and its own error message. */
#include <pthread.h>
#include <stdlib.h>

#include "support.h"

enum { THREADS = 8, ROWS = 50 };

typedef struct {
    const tach_mlp *mlp;
    const float *x;
    float expected[ROWS * SAMPLE_OUTPUTS];
} shared_work;

static void forward(const shared_work *work, float *y) {
    tach_workspace *ws = NULL;
    CHECK_OK(tach_workspace_create(work->mlp, ROWS, &ws));
    CHECK_OK(tach_mlp_forward(work->mlp, ws, work->x, ROWS, y));
    tach_workspace_free(ws);
}

static void *run_thread(void *argument) {
    const shared_work *work = argument;
    CHECK(strcmp(tach_last_error(), "") == 0);
    for (int turn = 0; turn < 10; turn++) {
        float y[COUNT(work->expected)];
        forward(work, y);
        for (size_t i = 0; i < COUNT(y); i++) CHECK(y[i] == work->expected[i]);
    }
    CHECK_FAILS(tach_set_isa("in a thread"), TACH_UNSUPPORTED, "in a thread");
    return NULL;
}

static void test_shared_model(tach_precision precision) {
    tach_mlp *mlp = sample_mlp(precision);
    float *x = random_values((size_t)ROWS * SAMPLE_INPUTS, 1);
    shared_work work = {.mlp = mlp, .x = x};
    forward(&work, work.expected);
    CHECK(tach_set_isa("in main") == TACH_UNSUPPORTED);

    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, run_thread, &work));
    for (size_t i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
    CHECK(strstr(tach_last_error(), "in main"));
    free(x);
    tach_mlp_free(mlp);
    CHECK(tach_memory_in_use() == 0);
}

int main(void) {
    for_each_kernel(test_shared_model);
    return 0;
}
