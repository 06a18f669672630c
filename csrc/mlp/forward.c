/* Takes each block of rows through all the layers while it is in cache. */
#include <stdint.h>

#include "core/error.h"
#include "kernels/dense.h"
#include "mlp/model.h"
#include "profiler/kernel_region.h"

/* Their regions lie on the stack. Later layers count as the enclosing region's own time. */
#define MAX_WATCHED_LAYERS ((size_t)128)

static bool serves(const tach_workspace *ws, const tach_mlp *mlp) {
    return ws->room.hidden_stride >= mlp->needs.hidden_stride &&
           ws->room.scratch_bytes >= mlp->needs.scratch_bytes &&
           (mlp->layer_count <= 2 || ws->hidden[1]);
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

/* Inlined, so that the pass with no regions holds no trace of them. */
__attribute__((always_inline)) static inline void
run(const tach_mlp *mlp, const tach_kernels *kernels, tach_workspace *ws, const float *x,
    size_t rows, float *y, tach_kernel_region *regions, size_t region_count) {
    const size_t last = mlp->layer_count - 1;
    const size_t inputs = mlp->layers[0].weights.inputs;
    const size_t outputs = mlp->layers[last].weights.outputs;
    tach_dense_job job = {.lone_row = rows == 1, .scratch = ws->scratch};
    for (size_t first = 0; first < rows; first += ws->block_rows) {
        job.rows = tach_min(ws->block_rows, rows - first);
        job.x = x + first * inputs;
        job.x_stride = inputs;
        for (size_t i = 0; i <= last; i++) {
            job.weights = &mlp->layers[i].weights;
            job.activation = mlp->layers[i].activation;
            job.y = i == last ? y + first * outputs : ws->hidden[i % 2];
            job.y_stride = i == last ? outputs : mlp->needs.hidden_stride;
            if (i < region_count) tach_kernel_resume(&regions[i], mlp->names[i]);
            tach_dense(kernels, &job);
            if (i < region_count) tach_kernel_pause(&regions[i]);
            job.x = job.y;
            job.x_stride = job.y_stride;
        }
    }
}

/* Each layer is one call, whose time is the sum over the blocks. Its bytes are the least that it
 * must move: the weights, the bias, the input and the output, once each. */
__attribute__((noinline)) static void run_watched(const tach_mlp *mlp, const tach_kernels *kernels,
                                                  tach_workspace *ws, const float *x, size_t rows,
                                                  float *y) {
    static const size_t bytes_per_weight[] = {
        [TACH_FLOAT32] = 4, [TACH_FLOAT16] = 2, [TACH_INT8] = 1};
    tach_kernel_region regions[MAX_WATCHED_LAYERS];
    const size_t count = tach_min(mlp->layer_count, MAX_WATCHED_LAYERS);
    for (size_t i = 0; i < count; i++) {
        const tach_packed *layer = &mlp->layers[i].weights;
        const size_t weights = layer->inputs * layer->outputs;
        const size_t floats = layer->outputs + rows * (layer->inputs + layer->outputs);
        tach_kernel_prepare(&regions[i], mlp->names[i], 2 * rows * weights,
                            weights * bytes_per_weight[layer->precision] + floats * sizeof(float));
    }
    run(mlp, kernels, ws, x, rows, y, regions, count);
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

    if (tach_kernels_are_watched()) {
        run_watched(mlp, kernels, ws, x, rows, y);
    } else {
        run(mlp, kernels, ws, x, rows, y, NULL, 0);
    }
    return TACH_OK;
}
