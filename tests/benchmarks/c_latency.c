/* Calls from C, for c_latency.py, c_call_cost.py and models.py. */
#include <stdint.h>
#include <time.h>

#include "tensortach/tensortach.h"

static tach_mlp *mlp;
static tach_workspace *ws;

/* Returns NULL, or why it failed. */
const char *load(const char *path, tach_precision precision) {
    tach_workspace_free(ws);
    tach_mlp_free(mlp);
    ws = NULL;
    tach_status status = tach_mlp_load(path, precision, &mlp);
    if (status == TACH_OK) status = tach_workspace_create(mlp, 1, &ws);
    return status == TACH_OK ? NULL : tach_last_error();
}

static int64_t now_ns(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Writes `count` + 1 stamps. As in measure/loop.py, which cannot see single calls in C, the read
 * that ends a call starts the next, and is not subtracted. */
tach_status stamp_calls(const float *x, float *y, int count, int64_t *stamps) {
    stamps[0] = now_ns();
    for (int i = 1; i <= count; i++) {
        const tach_status status = tach_mlp_forward(mlp, ws, x, 1, y);
        stamps[i] = now_ns();
        if (status != TACH_OK) return status;
    }
    return TACH_OK;
}

typedef tach_status forward_function(const tach_mlp *, tach_workspace *, const float *, size_t,
                                     float *);

/* Returns the nanoseconds that `count` calls of any build's tach_mlp_forward take, or -1. */
int64_t time_calls(forward_function *forward, const tach_mlp *model, tach_workspace *workspace,
                   const float *x, float *y, int count) {
    const int64_t start = now_ns();
    for (int i = 0; i < count; i++) {
        if (forward(model, workspace, x, 1, y) != TACH_OK) return -1;
    }
    return now_ns() - start;
}

static tach_graph *graph;
static tach_session *session;
static const size_t *sizes;

/* The caller keeps `axes`, the lengths of the free axes, alive. Returns NULL, or why it failed. */
const char *load_graph(const char *path, tach_precision precision, const size_t *axes) {
    sizes = axes;
    tach_session_free(session);
    tach_graph_free(graph);
    session = NULL;
    tach_status status = tach_graph_load(path, precision, &graph);
    if (status == TACH_OK) status = tach_session_create(graph, sizes, &session);
    return status == TACH_OK ? NULL : tach_last_error();
}

/* As stamp_calls, for the graph. */
tach_status stamp_runs(const void *const *inputs, void *const *outputs, int count,
                       int64_t *stamps) {
    stamps[0] = now_ns();
    for (int i = 1; i <= count; i++) {
        const tach_status status = tach_session_run(session, sizes, inputs, outputs);
        stamps[i] = now_ns();
        if (status != TACH_OK) return status;
    }
    return TACH_OK;
}
