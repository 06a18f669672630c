/* The pool's threads change no bit of a graph's outputs, and many sessions share one graph. */
#include <pthread.h>
#include <stdlib.h>

#include "sample_graphs.h"

enum { THREADS = 4, WIDTH = 80 };

/* Threads take whole items of a long batch, and share the steps of a short one. */
static void test_pool(tach_precision precision) {
    static const size_t sizes[][2] = {{270, 11}, {1, 330}, {3, 260}};
    for (size_t i = 0; i < SAMPLE_COUNT; i++) {
        /* The precision concerns only weight matrices. */
        if (precision != TACH_FLOAT32 && !strstr(samples[i], ",null],['")) continue;
        tach_graph *graph = sample_graph(i, WIDTH, precision);
        for (size_t s = 0; s < COUNT(sizes); s++) {
            CHECK_OK(tach_set_num_threads(1));
            const port_arrays alone = new_graph_outputs(graph, sizes[s], true);
            CHECK_OK(tach_set_num_threads(3));
            const port_arrays shared = new_graph_outputs(graph, sizes[s], true);
            CHECK(have_same_bits(&alone, &shared));
            free_arrays(&shared);
            free_arrays(&alone);
        }
        tach_graph_free(graph);
    }
}

/* The wide layer makes threads worth using, and the narrow one has a kernel of its own. */
static void test_one_row_of_a_narrow_layer(tach_precision precision) {
    static const size_t widths[] = {1100, 1024, 12, 7};
    test_layers layers = random_layers(widths, COUNT(widths) - 1, TACH_GELU, TACH_IDENTITY);
    tach_mlp *mlp = NULL;
    CHECK_OK(tach_mlp_create(layers.layers, layers.count, precision, &mlp));
    float *x = random_values(widths[0], 1), *y[2];
    for (int i = 0; i < 2; i++) {
        CHECK_OK(tach_set_num_threads(1 + 2 * i));
        y[i] = new_outputs(mlp, 1, x, 1);
    }
    for (size_t i = 0; i < widths[3]; i++) CHECK(y[0][i] == y[1][i]);
    free(y[0]);
    free(y[1]);
    free(x);
    tach_mlp_free(mlp);
    free_layers(&layers);
}

/* It has scratch memory for one thread only. */
static void test_more_threads_than_the_session_was_made_for(void) {
    static const size_t sizes[] = {270, 11};
    for (size_t i = 0; i < SAMPLE_COUNT; i++) {
        tach_graph *graph = sample_graph(i, WIDTH, TACH_INT8);
        tach_session *session = NULL;
        CHECK_OK(tach_set_num_threads(1));
        CHECK_OK(tach_session_create(graph, sizes, &session));
        CHECK_OK(tach_set_num_threads(3));
        const port_arrays wanted = new_graph_outputs(graph, sizes, true);
        const port_arrays inputs = new_arrays(graph, TACH_INPUT, sizes, true);
        const port_arrays outputs = new_arrays(graph, TACH_OUTPUT, sizes, true);
        CHECK_OK(run_arrays(session, NULL, &inputs, &outputs));
        CHECK(have_same_bits(&outputs, &wanted));
        free_arrays(&outputs);
        free_arrays(&inputs);
        free_arrays(&wanted);
        tach_session_free(session);
        tach_graph_free(graph);
    }
}

typedef struct {
    const tach_graph *graph;
    port_arrays outputs;
} stream_work;

static void *run_stream(void *argument) {
    static const size_t sizes[] = {5, 3};
    stream_work *work = argument;
    const port_arrays inputs = new_arrays(work->graph, TACH_INPUT, sizes, true);
    work->outputs = new_arrays(work->graph, TACH_OUTPUT, sizes, true);
    tach_session *session = NULL;
    CHECK_OK(tach_session_create(work->graph, sizes, &session));
    for (int step = 0; step < 30; step++)
        CHECK_OK(run_arrays(session, NULL, &inputs, &work->outputs));
    tach_session_free(session);
    free_arrays(&inputs);
    return NULL;
}

static void test_sessions_share(tach_graph *graph) {
    stream_work alone = {.graph = graph}, work[THREADS];
    pthread_t threads[THREADS];
    run_stream(&alone);
    for (size_t i = 0; i < THREADS; i++) {
        work[i].graph = graph;
        CHECK(!pthread_create(&threads[i], NULL, run_stream, &work[i]));
    }
    for (size_t i = 0; i < THREADS; i++) {
        CHECK(!pthread_join(threads[i], NULL));
        CHECK(have_same_bits(&work[i].outputs, &alone.outputs));
        free_arrays(&work[i].outputs);
    }
    free_arrays(&alone.outputs);
    tach_graph_free(graph);
}

int main(void) {
    tach_graph *graph = NULL;
    CHECK_OK(tach_graph_load(FIXTURES "/version-1-graph-state.safetensors", TACH_INT8, &graph));
    test_sessions_share(graph);
    for (size_t i = 0; i < SAMPLE_COUNT; i++) test_sessions_share(sample_graph(i, 19, TACH_INT8));
    test_more_threads_than_the_session_was_made_for();
    for_each_kernel(test_one_row_of_a_narrow_layer);
    /* On the best ISA. tests/python/backend/test_graph_conformance.py tries the others. */
    test_pool(TACH_FLOAT32);
    test_pool(TACH_FLOAT16);
    test_pool(TACH_INT8);
    CHECK(tach_memory_in_use() == 0);
    return 0;
}
