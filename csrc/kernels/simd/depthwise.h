/* Depthwise convolution, channels last: vectors run along the channels. */
#ifndef TACH_KERNELS_SIMD_DEPTHWISE_H
#define TACH_KERNELS_SIMD_DEPTHWISE_H

#include "kernels/simd/quick_activate.h"

/* Enough positions at once to hide the latency of a multiply-add. */
#define DEPTHWISE_ROWS ((size_t)8)
#define MOST_SLIDING_TAPS 5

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
    if (is_clip(job->activation)) FOR_EACH_ROW(sums[r] = v_clip(job->activation, sums[r]));
    FOR_EACH_ROW(V_PUT(job->y + (row + r) * job->y_stride, sums[r]));
}

/* The same where neighbouring positions share inputs: each is loaded once for all taps of a
 * filter's row. The sums are taken in the same order, so both give the same bits. */
TACH_INLINE void sliding_tile(const tach_depthwise_job *job, size_t row, size_t rows, size_t i,
                              size_t taps, size_t stride) {
    const size_t padded = tach_round_up(job->channels, TACH_PANEL_COLUMNS),
                 pixel = job->tap_strides[1];
    const float *weights = job->weights + i;
    vfloat sums[DEPTHWISE_ROWS], filter[MOST_SLIDING_TAPS];
    FOR_EACH_ROW(sums[r] = v_load(weights));
    for (size_t a = 0; a < job->taps[0]; a++) {
        TACH_UNROLL for (size_t b = 0; b < taps; b++) filter[b] = v_load(weights += padded);
        const float *x = job->x + row * job->x_stride + a * job->tap_strides[0] + i;
        TACH_UNROLL for (size_t p = 0; p < (rows - 1) * stride + taps; p++) {
            vfloat input = v_load(x + p * pixel);
#ifdef __AVX__
            /* Otherwise GCC loads it again for each tap. */
            __asm__("" : "+v"(input));
#endif
            TACH_UNROLL for (size_t b = 0; b < taps; b++) {
                if (p < b || (p - b) % stride != 0 || (p - b) / stride >= rows) continue;
                sums[(p - b) / stride] = v_fma(input, filter[b], sums[(p - b) / stride]);
            }
        }
    }
    if (is_clip(job->activation)) FOR_EACH_ROW(sums[r] = v_clip(job->activation, sums[r]));
    FOR_EACH_ROW(v_store(job->y + (row + r) * job->y_stride + i, sums[r]));
}

/* The last tile of positions, and the last vector of channels, overlap the ones before them. */
TACH_INLINE void slide(const tach_depthwise_job *job, size_t rows, size_t taps, size_t stride) {
    for (size_t row = 0; row < job->rows; row += rows) {
        for (size_t i = 0; i < job->channels; i += LANES) {
            sliding_tile(job, tach_min(row, job->rows - rows), rows,
                         tach_min(i, job->channels - LANES), taps, stride);
        }
    }
}

/* Takes tiles of 7 or 8 positions, whichever repeats fewer. False for another filter or stride. */
TACH_INLINE bool slides(const tach_depthwise_job *job, size_t taps, size_t stride) {
    if (job->taps[1] != taps || job->x_stride != stride * job->tap_strides[1]) return false;
    if (tach_round_up(job->rows, DEPTHWISE_ROWS - 1) < tach_round_up(job->rows, DEPTHWISE_ROWS)) {
        slide(job, DEPTHWISE_ROWS - 1, taps, stride);
    } else {
        slide(job, DEPTHWISE_ROWS, taps, stride);
    }
    return true;
}

static void depthwise(const tach_depthwise_job *restrict job) {
    const bool is_done =
        job->rows >= DEPTHWISE_ROWS - 1 && job->channels >= LANES &&
        (slides(job, 3, 1) || slides(job, 3, 2) || slides(job, 5, 1) || slides(job, 5, 2));
    size_t row = is_done ? job->rows : 0;
    for (; row + DEPTHWISE_ROWS <= job->rows; row += DEPTHWISE_ROWS)
        FOR_EACH_VECTOR(job->channels, depthwise_tile(job, row, DEPTHWISE_ROWS, i, lanes));
    for (; row + 3 <= job->rows; row += 3)
        FOR_EACH_VECTOR(job->channels, depthwise_tile(job, row, 3, i, lanes));
    for (; row < job->rows; row++)
        FOR_EACH_VECTOR(job->channels, depthwise_tile(job, row, 1, i, lanes));
    if (is_applied_after_storing(job->activation))
        activate_quickly(job->activation, job->y, job->y, job->rows, job->channels, job->y_stride);
}

#endif
