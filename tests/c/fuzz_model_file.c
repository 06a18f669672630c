/* For libFuzzer: any bytes give a model that runs, or a status and a message, and leak nothing. */
#include <stdint.h>
#include <stdlib.h>

#include "fuzz_support.h"

static void run(const tach_mlp *mlp) {
    float *x = random_values(tach_mlp_input_size(mlp), 1);
    float *y = random_values(tach_mlp_output_size(mlp), 1);
    tach_workspace *ws = NULL;
    CHECK_OK(tach_workspace_create(mlp, 1, &ws));
    CHECK_OK(tach_mlp_forward(mlp, ws, x, 1, y));
    tach_workspace_free(ws);
    free(y);
    free(x);
}

static void try_as_mlp(const uint8_t *bytes, size_t size) {
    tach_mlp *mlp = NULL;
    (void)tach_reset_memory_peak();
    const tach_status status = tach_mlp_load_memory(bytes, size, (tach_precision)(size % 3), &mlp);
    /* A file cannot ask for memory out of proportion to its size. */
    CHECK(tach_memory_peak() < 128 * size + 4096);
    if (status == TACH_OK) {
        run(mlp);
        size_t text_bytes = 0;
        for (size_t i = 0; tach_mlp_label(mlp, i); i++)
            text_bytes += strlen(tach_mlp_label(mlp, i));
        CHECK(text_bytes < size);
    } else {
        CHECK(status == TACH_INVALID_FILE || status == TACH_UNSUPPORTED);
        CHECK(!mlp && strstr(tach_last_error(), "cannot load the model: "));
    }
    tach_mlp_free(mlp);
}

static void try_as_graph(const uint8_t *bytes, size_t size) {
    tach_graph *graph = NULL;
    const tach_status status =
        tach_graph_load_memory(bytes, size, (tach_precision)(size % 3), &graph);
    if (status == TACH_OK) {
        size_t seed = 0;
        for (size_t i = 0; i < size; i++) seed += bytes[i];
        run_any_graph(graph, seed);
    } else {
        CHECK(status == TACH_INVALID_FILE || status == TACH_UNSUPPORTED);
        CHECK(!graph && strstr(tach_last_error(), "cannot load the model: "));
    }
    tach_graph_free(graph);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    limit_memory();
    try_as_mlp(bytes, size);
    try_as_graph(bytes, size);
    CHECK(tach_memory_in_use() == 0);
    return 0;
}
