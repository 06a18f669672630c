/* Checks a forward pass's arguments, and runs the model's stage. */
#include <stdint.h>

#include "core/error.h"
#include "mlp/model.h"

static tach_status check_buffers(const float *x, size_t inputs, const float *y, size_t outputs,
                                 size_t rows) {
    if (!x || !y) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_mlp_forward: %s is NULL", x ? "y" : "x");
    }
    size_t x_bytes = inputs * sizeof *x, y_bytes = outputs * sizeof *y;
    if (TACH_UNLIKELY(rows > 1) && (__builtin_mul_overflow(rows, x_bytes, &x_bytes) ||
                                    __builtin_mul_overflow(rows, y_bytes, &y_bytes))) {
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
    if (ws->local_bytes < mlp->stage.local_bytes || ws->scratch_bytes < mlp->stage.scratch_bytes) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT,
                         "tach_mlp_forward: the workspace was made for another model");
    }
    if (TACH_UNLIKELY(rows == 0)) return TACH_OK;
    TACH_TRY(check_buffers(x, mlp->inputs, y, mlp->outputs, rows));
    ws->bases[TACH_MLP_X] = (char *)x;
    ws->bases[TACH_MLP_Y] = (char *)y;
    ws->frame.kernels = tach_chosen_kernels();
    ws->frame.is_odd_call = !ws->frame.is_odd_call;
    tach_run_stage(&mlp->stage, rows, &ws->memory, &ws->frame);
    return TACH_OK;
}
