/* No kind of node reads or writes beyond the caller's arrays, and a session gives the same bits at
 * any size below its maxima. */
#include "graph/kind.h"
#include "sample_graphs.h"

/* The build lists the kinds here. */
#include "node_kinds.h"

static void test_samples_hold_every_kind(void) {
#define KIND(name) #name,
    static const char *const kinds[] = {TACH_NODE_KINDS};
    bool is_held[COUNT(kinds)] = {false};
    for (size_t i = 0; i < SAMPLE_COUNT; i++) {
        tach_graph *graph = sample_graph(i, 1, TACH_FLOAT32);
        is_held[tach_find_word(graph->nodes[0].kind->name, kinds, COUNT(kinds))] = true;
        tach_graph_free(graph);
    }
    for (size_t i = 0; i < COUNT(kinds); i++) CHECK(is_held[i]);
}

static void check_sizes(const tach_graph *graph, tach_session *larger, const size_t *sizes) {
    const port_arrays wanted = new_graph_outputs(graph, sizes, true);
    const port_arrays inputs = new_arrays(graph, TACH_INPUT, sizes, false);
    const port_arrays outputs = new_arrays(graph, TACH_OUTPUT, sizes, false);
    tach_session_reset(larger);
    CHECK_OK(run_arrays(larger, sizes, &inputs, &outputs));
    CHECK(have_same_bits(&outputs, &wanted));
    free_arrays(&outputs);
    free_arrays(&inputs);
    free_arrays(&wanted);
}

static void test_every_sample(tach_precision precision) {
    static const size_t widths[] = {1, 3, 8, 15, 17, 32, 67};
    static const size_t sizes[][2] = {{1, 1}, {7, 1}, {0, 3}, {1, 5}, {3, 0}, {2, 17}, {51, 2}};
    for (size_t i = 0; i < SAMPLE_COUNT; i++) {
        /* The precision concerns only weight matrices. */
        if (precision != TACH_FLOAT32 && !strstr(samples[i], ",null],['")) continue;
        for (size_t w = 0; w < COUNT(widths); w++) {
            tach_graph *graph = sample_graph(i, widths[w], precision);
            tach_session *larger = NULL;
            CHECK_OK(tach_session_create(graph, (size_t[]){51, 17}, &larger));
            for (size_t s = 0; s < COUNT(sizes); s++) check_sizes(graph, larger, sizes[s]);
            tach_session_free(larger);
            tach_graph_free(graph);
        }
    }
    CHECK(tach_memory_in_use() == 0);
}

int main(void) {
    test_samples_hold_every_kind();
    for_each_kernel(test_every_sample);
    return 0;
}
