/* Depthwise convolution, channels last: vectors run along the channels. */
#ifndef TACH_KERNELS_SIMD_DEPTHWISE_H
#define TACH_KERNELS_SIMD_DEPTHWISE_H

#include "kernels/simd/activate.h"

/* Enough positions at once to hide the latency of a multiply-add. */
#define DEPTHWISE_ROWS ((size_t)8)

/* `rows` positions of the vector of channels that starts at `i`. */
TACH_INLINE void depthwise_tile(const tach_depthwise_job *job, size_t row, size_t rows, size_t i,
                                size_t lanes) {
    const size_t padded = tach_round_up(job->channels, TACH_PANEL_COLUMNS);
    const float *weights = job->weights + i;
    vfloat sums[DEPTHWISE_ROWS];
    FOR_EACH_ROW(sums[r] = v_load(weights));
    for (size_t a = 0; a < job->taps[0]; a++) {
        for (size_t b = 0; b < job->taps[1]; b++) {
            const float *x =
                job->x + row * job->x_stride + a * job->tap_strides[0] + b * job->tap_strides[1];
            weights += padded;
            const vfloat weight = v_load(weights);
            FOR_EACH_ROW(sums[r] = v_fma(V_GET(x + r * job->x_stride), weight, sums[r]));
        }
    }
    if (job->activation == TACH_RELU) FOR_EACH_ROW(sums[r] = v_relu(sums[r]));
    FOR_EACH_ROW(V_PUT(job->y + (row + r) * job->y_stride, sums[r]));
}

static void depthwise(const tach_depthwise_job *restrict job) {
    size_t row = 0;
    for (; row + DEPTHWISE_ROWS <= job->rows; row += DEPTHWISE_ROWS)
        FOR_EACH_VECTOR(job->channels, depthwise_tile(job, row, DEPTHWISE_ROWS, i, lanes));
    for (; row + 3 <= job->rows; row += 3)
        FOR_EACH_VECTOR(job->channels, depthwise_tile(job, row, 3, i, lanes));
    for (; row < job->rows; row++)
        FOR_EACH_VECTOR(job->channels, depthwise_tile(job, row, 1, i, lanes));
    if (job->activation != TACH_IDENTITY && job->activation != TACH_RELU)
        activate(job->activation, job->y, job->y, job->rows, job->channels, job->y_stride);
}

#endif
