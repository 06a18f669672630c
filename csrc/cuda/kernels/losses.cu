// The losses, each with its gradient.
#include "cuda/kernels/losses.h"
#include "cuda/kernels/rows.cuh"

TACH_DEVICE void leave_block_sum(double *block_sums, double part) {
    const double sum = team_sum(TACH_ROW_THREADS, part);
    if (threadIdx.x == 0) block_sums[blockIdx.x] = sum;
}

TACH_KERNEL(tach_cross_entropy_rows, tach_cross_entropy_parameters, TACH_ROW_THREADS, 4) {
    const Row row = own_row(p.rows);
    const size_t start = row.index * row.width;
    const float *logits = p.logits + start;
    const SoftmaxSums sums = softmax_sums(row, logits, 0, false);
    const double log_total = logf(sums.total);

    double loss = 0;
    float weight = 0.0f; // of all classes together
    size_t label = 0;
    if (p.probabilities) {
        FOR_OWN_COLUMNS(c, row) {
            const float wanted = p.probabilities[start + c];
            weight += wanted;
            // A class without weight adds nothing, even where its logit is minus infinity.
            if (wanted != 0.0f) loss += wanted * (log_total + (double(sums.peak) - logits[c]));
        }
        weight = team_sum(row.team, weight);
    } else if (row.width) {
        label = size_t(p.labels[row.index]);
        weight = label < row.width ? 1.0f : NAN;
        const float logit = label < row.width ? logits[label] : NAN;
        if (row.place == 0) loss = log_total + (double(sums.peak) - logit);
    }
    leave_block_sum(p.block_sums, loss);

    if (!p.grad) return;
    const float share = 1.0f / float(p.rows.count);
    FOR_OWN_COLUMNS(c, row) {
        const float wanted = p.probabilities ? p.probabilities[start + c] : float(c == label);
        p.grad[start + c] = (expf(logits[c] - sums.peak) / sums.total * weight - wanted) * share;
    }
}

TACH_KERNEL(tach_squared_errors, tach_squared_error_parameters, TACH_ROW_THREADS, 6) {
    const float scale = 2.0f / float(p.size);
    double sum = 0;
    for (size_t i = grid_index(); i < p.size; i += grid_size()) {
        const float error = p.outputs[i] - p.targets[i];
        sum += error * error;
        if (p.grad) p.grad[i] = error * scale;
    }
    leave_block_sum(p.block_sums, sum);
}

TACH_KERNEL(tach_mean_loss, tach_mean_loss_parameters, TACH_ROW_THREADS, 1) {
    double sum = 0;
    for (size_t i = threadIdx.x; i < p.blocks; i += TACH_ROW_THREADS) sum += p.block_sums[i];
    sum = team_sum(TACH_ROW_THREADS, sum);
    if (threadIdx.x == 0) *p.loss = sum / double(p.terms);
}
