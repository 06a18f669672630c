/* Takes each block of rows through all the layers while it is in cache. */
#include <stdint.h>

#include "core/error.h"
#include "kernels/dense.h"
#include "mlp/model.h"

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
            tach_dense(kernels, &job);
            job.x = job.y;
            job.x_stride = job.y_stride;
        }
    }
    return TACH_OK;
}
