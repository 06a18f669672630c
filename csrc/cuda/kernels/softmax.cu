// Softmax over rows, and its gradient. Both may work in place.
#include "cuda/kernels/rows.cuh"
#include "cuda/kernels/softmax.h"

TACH_KERNEL(tach_softmax_rows, tach_softmax_parameters, TACH_ROW_THREADS, 6) {
    const Row row = own_row(p.rows);
    const size_t start = row.index * p.stride;
    const SoftmaxSums sums = softmax_sums(row, p.x, start, p.half);
    FOR_OWN_COLUMNS(c, row) {
        const float power = expf(load_value(p.x, start + c, p.half) - sums.peak);
        store_value(p.y, start + c, p.half, power / sums.total);
    }
}

TACH_KERNEL(tach_softmax_rows_backward, tach_softmax_backward_parameters, TACH_ROW_THREADS, 6) {
    const Row row = own_row(p.rows);
    const size_t start = row.index * row.width;
    const float *y = p.y + start, *grad = p.grad + start;
    float along = 0.0f;
    FOR_OWN_COLUMNS(c, row) along = fmaf(y[c], grad[c], along);
    along = team_sum(row.team, along);
    FOR_OWN_COLUMNS(c, row) p.x_grad[start + c] = y[c] * (grad[c] - along);
}
