// Layer normalization, and its gradients.
#include "cuda/kernels/layer_norm.h"
#include "cuda/kernels/rows.cuh"

// Computes the mean and the variance in two passes, relative to the row's first value, so that a
// large mean causes no cancellation.
TACH_DEVICE tach_row_moments moments_of(const Row &row, const float *x, float eps) {
    const float anchor = row.width ? x[0] : 0.0f, count = float(row.width);
    float sum = 0.0f, squares = 0.0f;
    FOR_OWN_COLUMNS(c, row) sum += x[c] - anchor;
    const float mean = anchor + team_sum(row.team, sum) / count;
    FOR_OWN_COLUMNS(c, row) squares = fmaf(x[c] - mean, x[c] - mean, squares);
    return {mean, 1.0f / sqrtf(team_sum(row.team, squares) / count + eps)};
}

TACH_DEVICE float normalized(float x, tach_row_moments moments) {
    return (x - moments.mean) * moments.inverse_deviation;
}

// The product is rounded on its own. Fused into the subtraction of its mean, it would not cancel
// exactly.
TACH_DEVICE float weighted(float grad, float weight) { return fmaf(grad, weight, 0.0f); }

TACH_KERNEL(tach_layer_norm_rows, tach_layer_norm_parameters, TACH_ROW_THREADS, 6) {
    const Row row = own_row(p.rows);
    const size_t start = row.index * row.width;
    const float *x = p.x + start;
    const tach_row_moments moments = moments_of(row, x, p.eps);
    FOR_OWN_COLUMNS(c, row)
    p.result[start + c] = fmaf(normalized(x[c], moments), p.weight[c], p.bias[c]);
}

TACH_KERNEL(tach_layer_norm_rows_backward, tach_layer_norm_parameters, TACH_ROW_THREADS, 5) {
    const Row row = own_row(p.rows);
    const size_t start = row.index * row.width;
    const float *x = p.x + start, *grad = p.grad + start;
    const tach_row_moments moments = moments_of(row, x, p.eps);
    if (row.width && row.place == 0) p.moments[row.index] = moments;
    float plain = 0.0f, along = 0.0f;
    FOR_OWN_COLUMNS(c, row) {
        const float scaled = weighted(grad[c], p.weight[c]);
        plain += scaled;
        along = fmaf(scaled, normalized(x[c], moments), along);
    }
    plain = team_sum(row.team, plain) / float(row.width);
    along = team_sum(row.team, along) / float(row.width);
    FOR_OWN_COLUMNS(c, row) {
        const float explained = fmaf(normalized(x[c], moments), along, plain);
        p.result[start + c] =
            (weighted(grad[c], p.weight[c]) - explained) * moments.inverse_deviation;
    }
}

TACH_KERNEL(tach_layer_norm_bands, tach_layer_norm_parameters, 256, 5) {
    const size_t width = p.rows.width;
    for (size_t item = grid_index();; item += grid_size()) {
        const size_t first = item / width * TACH_NORM_BAND_ROWS, column = item % width;
        if (first >= p.rows.count) return;
        const size_t end = min(first + TACH_NORM_BAND_ROWS, p.rows.count);
        float weight_sum = 0.0f, bias_sum = 0.0f;
#pragma unroll 4
        for (size_t row = first; row < end; row++) {
            const size_t at = row * width + column;
            weight_sum = fmaf(p.grad[at], normalized(p.x[at], p.moments[row]), weight_sum);
            bias_sum += p.grad[at];
        }
        p.weight_sums[item] = weight_sum;
        p.bias_sums[item] = bias_sum;
    }
}
