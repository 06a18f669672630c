/* Takes each block of rows through all the layers while it is in cache. */
#include <stdint.h>

#include "core/clock.h"
#include "core/error.h"
#include "core/pool.h"
#include "kernels/dense.h"
#include "mlp/model.h"
#include "profiler/kernel_region.h"

/* Their regions lie on the stack. Later layers count as the enclosing region's own time. */
#define MAX_WATCHED_LAYERS ((size_t)128)

static bool serves(const tach_workspace *ws, const tach_mlp *mlp) {
    return ws->room.hidden_stride >= mlp->needs.hidden_stride &&
           ws->room.scratch_bytes >= mlp->needs.scratch_bytes &&
           ws->buffer_count >= tach_min(2, mlp->layer_count - 1);
}

static tach_status check_buffers(const float *x, size_t inputs, const float *y, size_t outputs,
                                 size_t rows) {
    if (!x || !y) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_mlp_forward: %s is NULL", x ? "y" : "x");
    }
    size_t x_bytes = 0, y_bytes = 0;
    if (__builtin_mul_overflow(rows, inputs * sizeof *x, &x_bytes) ||
        __builtin_mul_overflow(rows, outputs * sizeof *y, &y_bytes)) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_mlp_forward: no array holds %zu rows", rows);
    }
    if ((uintptr_t)y - (uintptr_t)x < x_bytes || (uintptr_t)x - (uintptr_t)y < y_bytes) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT,
                         "tach_mlp_forward: x (%zu rows of %zu) and y (%zu rows of %zu) overlap",
                         rows, inputs, rows, outputs);
    }
    return TACH_OK;
}

typedef struct {
    const tach_mlp *mlp;
    const tach_kernels *kernels;
    const tach_workspace *ws;
    const float *x;
    float *y;
    size_t rows;
    /* The calling thread's, for the first `region_count` layers. */
    tach_kernel_region *regions;
    size_t region_count;
} forward_pass;

/* Inlined, so that a pass with no regions and no threads holds no trace of them. */
__attribute__((always_inline)) static inline void run_rows(const forward_pass *pass, size_t first,
                                                           size_t end, size_t lane_index,
                                                           size_t column_threads) {
    const tach_mlp *mlp = pass->mlp;
    const tach_workspace *ws = pass->ws;
    const size_t last = mlp->layer_count - 1;
    const size_t inputs = mlp->layers[0].weights.inputs;
    const size_t outputs = mlp->layers[last].weights.outputs;
    const size_t region_count = lane_index == 0 ? pass->region_count : 0;
    char *lane = ws->lanes + lane_index * ws->lane_bytes;
    tach_dense_job job = {.lone_row = pass->rows == 1,
                          .threads = column_threads,
                          .scratch = lane + ws->buffer_count * ws->buffer_bytes};
    for (; first < end; first += ws->block_rows) {
        job.rows = tach_min(ws->block_rows, end - first);
        job.x = pass->x + first * inputs;
        job.x_stride = inputs;
        for (size_t i = 0; i <= last; i++) {
            job.weights = &mlp->layers[i].weights;
            job.activation = mlp->layers[i].activation;
            job.y =
                i == last ? pass->y + first * outputs : (float *)(lane + i % 2 * ws->buffer_bytes);
            job.y_stride = i == last ? outputs : mlp->needs.hidden_stride;
            if (i < region_count) tach_kernel_resume(&pass->regions[i], mlp->names[i]);
            tach_dense(pass->kernels, &job);
            if (i < region_count) tach_kernel_pause(&pass->regions[i]);
            job.x = job.y;
            job.x_stride = job.y_stride;
        }
    }
}

/* A thread's rows should be enough to pay for its reading all the weights. */
static size_t rows_in_a_share(const tach_mlp *mlp) {
    return mlp->weight_bytes <= TACH_CACHED_WEIGHT_BYTES ? 6 : TACH_STREAMED_BLOCK_ROWS / 2;
}

static void run_shares(const void *argument, size_t first, size_t end, size_t thread) {
    const forward_pass *pass = argument;
    const size_t share = rows_in_a_share(pass->mlp);
    run_rows(pass, first * share, tach_min(end * share, pass->rows), thread, 1);
}

/* Threads take rows of their own where there are enough, and otherwise each layer's columns. */
__attribute__((noinline)) static void run_on_threads(const forward_pass *pass, size_t threads) {
    const size_t shares = tach_divide_up(pass->rows, rows_in_a_share(pass->mlp));
    const size_t lanes = tach_min(threads, pass->ws->lane_count);
    if (lanes > 1 && shares >= 2 * lanes) {
        tach_parallel(lanes, shares, run_shares, pass);
    } else {
        run_rows(pass, 0, pass->rows, 0, threads);
    }
}

/* Only the caller times its rows, and it may have done few. The layers share the whole wait in the
 * proportions that it saw, or their FLOP/s would be too high. */
static void stretch_to(tach_kernel_region *regions, size_t count, uint64_t whole_ns) {
    uint64_t seen_ns = 0;
    for (size_t i = 0; i < count; i++) seen_ns += regions[i].elapsed_ns;
    for (size_t i = 0; seen_ns > 0 && i < count; i++) {
        const double share = (double)regions[i].elapsed_ns / (double)seen_ns;
        regions[i].elapsed_ns = (uint64_t)(share * (double)whole_ns);
    }
}

/* Each layer is one call, whose time is the sum over the blocks. Its bytes are the least that it
 * must move: the weights, the bias, the input and the output, once each. */
__attribute__((noinline)) static void run_watched(forward_pass pass, size_t threads) {
    const tach_mlp *mlp = pass.mlp;
    static const size_t bytes_per_weight[] = {
        [TACH_FLOAT32] = 4, [TACH_FLOAT16] = 2, [TACH_INT8] = 1};
    tach_kernel_region regions[MAX_WATCHED_LAYERS];
    const size_t count = tach_min(mlp->layer_count, MAX_WATCHED_LAYERS);
    for (size_t i = 0; i < count; i++) {
        const tach_packed *layer = &mlp->layers[i].weights;
        const size_t weights = layer->inputs * layer->outputs;
        const size_t floats = layer->outputs + pass.rows * (layer->inputs + layer->outputs);
        tach_kernel_prepare(&regions[i], mlp->names[i], 2 * pass.rows * weights,
                            weights * bytes_per_weight[layer->precision] + floats * sizeof(float));
    }
    pass.regions = regions;
    pass.region_count = count;
    const bool is_shared = threads > 1 && regions[0].path && count == mlp->layer_count;
    const uint64_t start_ns = is_shared ? tach_now_ns() : 0;
    run_on_threads(&pass, threads);
    if (is_shared) stretch_to(regions, count, tach_ns_since(start_ns));
    for (size_t i = 0; i < count; i++) tach_kernel_finish(&regions[i]);
}

tach_status tach_mlp_forward(const tach_mlp *mlp, tach_workspace *ws, const float *x, size_t rows,
                             float *y) {
    if (!mlp || !ws) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_mlp_forward: %s is NULL", mlp ? "ws" : "mlp");
    }
    if (!serves(ws, mlp)) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT,
                         "tach_mlp_forward: the workspace was made for another model");
    }
    if (rows == 0) return TACH_OK;
    const size_t last = mlp->layer_count - 1;
    const size_t inputs = mlp->layers[0].weights.inputs;
    const size_t outputs = mlp->layers[last].weights.outputs;
    TACH_TRY(check_buffers(x, inputs, y, outputs, rows));
    const tach_kernels *kernels = NULL;
    TACH_TRY(tach_active_kernels(&kernels));

    const size_t threads = tach_threads_for(tach_dense_work(mlp->weight_bytes, rows));
    if (tach_kernels_are_watched()) {
        run_watched((forward_pass){mlp, kernels, ws, x, y, rows, NULL, 0}, threads);
    } else if (threads > 1) {
        run_on_threads(&(forward_pass){mlp, kernels, ws, x, y, rows, NULL, 0}, threads);
    } else {
        run_rows(&(forward_pass){mlp, kernels, ws, x, y, rows, NULL, 0}, 0, rows, 0, 1);
    }
    return TACH_OK;
}
