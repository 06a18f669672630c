/* Depthwise convolution, channels last: vectors run along the channels. */
#ifndef TACH_KERNELS_SIMD_DEPTHWISE_H
#define TACH_KERNELS_SIMD_DEPTHWISE_H

#include "kernels/simd/quick_activate.h"

/* Enough positions at once to hide the latency of a multiply-add. */
#define DEPTHWISE_ROWS ((size_t)8)
#define MOST_SLIDING_TAPS 7

TACH_INLINE const float *next_tap_row(const tach_depthwise_job *job, const float *x, size_t done) {
    return done == job->wraps_after ? job->wraps_to : x + job->tap_strides[0];
}

/* Longer functions need more registers than a tile leaves. */
TACH_INLINE bool is_applied_to_sums(tach_activation activation) {
    return !tach_is_applied_after_storing(activation) || (int)activation == TACH_HARD_SWISH;
}

TACH_INLINE void activate_sums(tach_activation activation, vfloat *sums, size_t rows) {
    if (activation == TACH_RELU) {
        FOR_EACH_ROW(sums[r] = v_relu(sums[r]));
    } else if ((int)activation == TACH_RELU6) {
        FOR_EACH_ROW(sums[r] = v_relu6(sums[r]));
    } else if ((int)activation == TACH_HARD_SWISH) {
        FOR_EACH_ROW(sums[r] = v_hard_swish(sums[r]));
    }
}

/* `rows` positions of the vector of channels that starts at `i`. Only a single position may have
 * taps in the padding. */
TACH_INLINE void depthwise_tile(const tach_depthwise_job *job, size_t row, size_t rows, size_t i,
                                size_t lanes) {
    const float *weights = job->weights + i, *x = job->x;
    vfloat sums[DEPTHWISE_ROWS];
    FOR_EACH_ROW(sums[r] = v_load(job->bias + i));
    for (size_t a = 0; a < job->taps[0]; a++) {
        if (a > 0) x = next_tap_row(job, x, a);
        for (size_t b = 0; b < job->taps[1]; b++, weights += job->weight_stride) {
            const size_t tap = b - job->padding;
            if (rows == 1 && job->width > 0 && row * job->stride + tap >= job->width) continue;
            const float *first = x + (row * job->x_stride + tap * job->tap_strides[1]);
            const vfloat weight = v_load(weights);
            FOR_EACH_ROW(sums[r] = v_fma(V_GET(first + r * job->x_stride), weight, sums[r]));
        }
    }
    activate_sums(job->activation, sums, rows);
    FOR_EACH_ROW(V_PUT(job->y + (row + r) * job->y_stride, sums[r]));
}

/* Adds `step` to an offset. On x86 it hides the sum from GCC, which would otherwise work out each
 * multiple of the step beforehand, and keep them all on the stack. */
TACH_INLINE size_t advanced(size_t offset, size_t step) {
    offset += step;
#ifdef __x86_64__
    __asm__("" : "+r"(offset));
#endif
    return offset;
}

/* The same where neighbouring positions share inputs: each is loaded once for all taps of a
 * filter's row. The sums are taken in the same order, so both give the same bits. `before` and
 * `after` count the tile's inputs that are padding, at most half of the taps each. */
TACH_INLINE void sliding_tile(const tach_depthwise_job *job, size_t row, size_t rows, size_t i,
                              size_t taps, size_t stride, size_t before, size_t after) {
    const size_t pixel = job->tap_strides[1], span = (rows - 1) * stride + taps;
    const size_t first = (row * stride - job->padding) * pixel + i;
    const float *x = job->x;
    vfloat sums[DEPTHWISE_ROWS], filter[MOST_SLIDING_TAPS];
    FOR_EACH_ROW(sums[r] = v_load(job->bias + i));
    for (size_t a = 1, weight = i;; x = next_tap_row(job, x, a++)) {
        TACH_UNROLL for (size_t b = 0; b < taps; b++) {
            filter[b] = v_load(job->weights + weight);
            weight = advanced(weight, job->weight_stride);
        }
        size_t at = first;
        TACH_UNROLL for (size_t p = 0; p < span; p++, at = advanced(at, pixel)) {
            if (p < taps / 2 && p < before) continue;
            if (span - 1 - p < taps / 2 && span - 1 - p < after) continue;
            vfloat input = v_load(x + at);
#ifdef __AVX__
            /* Otherwise GCC loads it again for each tap. */
            __asm__("" : "+v"(input));
#endif
            TACH_UNROLL for (size_t b = 0; b < taps; b++) {
                if (p < b || (p - b) % stride != 0 || (p - b) / stride >= rows) continue;
                sums[(p - b) / stride] = v_fma(input, filter[b], sums[(p - b) / stride]);
            }
        }
        if (a == job->taps[0]) break;
    }
    activate_sums(job->activation, sums, rows);
    size_t at = row * job->y_stride + i;
    FOR_EACH_ROW(v_store(job->y + at, sums[r]), at = advanced(at, job->y_stride));
}

/* The inputs that the positions before `end` read beyond the row's last pixel. */
TACH_INLINE size_t padding_after(const tach_depthwise_job *job, size_t end) {
    const size_t reach = (end - 1) * job->stride + job->taps[1], known = job->padding + job->width;
    return job->width > 0 && reach > known ? reach - known : 0;
}

/* The last tile of positions, and the last vector of channels, overlap the ones before them. */
TACH_INLINE void slide(const tach_depthwise_job *job, size_t rows, size_t taps, size_t stride) {
    for (size_t next = 0; next < job->rows; next += rows) {
        const size_t row = tach_min(next, job->rows - rows);
        const size_t before = job->padding - tach_min(job->padding, row * stride);
        const size_t after = padding_after(job, row + rows);
        for (size_t i = 0; i < job->channels; i += LANES) {
            sliding_tile(job, row, rows, tach_min(i, job->channels - LANES), taps, stride, before,
                         after);
        }
    }
}

/* Takes tiles of 7 or 8 positions, whichever repeats fewer. A function for each filter has all the
 * registers. */
#define DEFINE_SLIDE(name, taps, stride)                                                           \
    __attribute__((noinline)) static void name(const tach_depthwise_job *restrict given) {         \
        const tach_depthwise_job job = *given;                                                     \
        if (tach_round_up(job.rows, DEPTHWISE_ROWS - 1) <                                          \
            tach_round_up(job.rows, DEPTHWISE_ROWS)) {                                             \
            slide(&job, DEPTHWISE_ROWS - 1, taps, stride);                                         \
        } else {                                                                                   \
            slide(&job, DEPTHWISE_ROWS, taps, stride);                                             \
        }                                                                                          \
    }
DEFINE_SLIDE(slide_3, 3, 1)
DEFINE_SLIDE(slide_5, 5, 1)
DEFINE_SLIDE(slide_7, 7, 1)
DEFINE_SLIDE(slide_3_by_2, 3, 2)
DEFINE_SLIDE(slide_5_by_2, 5, 2)

typedef void depthwise_function(const tach_depthwise_job *job);

/* NULL if no sliding tile fits the job. */
TACH_INLINE depthwise_function *slide_for(const tach_depthwise_job *job) {
    const size_t taps = job->taps[1];
    if (job->rows < DEPTHWISE_ROWS - 1 || job->channels < LANES || job->taps[0] == 0 ||
        tach_max(job->padding, padding_after(job, job->rows)) > taps / 2)
        return NULL;
    if (job->stride == 1)
        return taps == 3 ? slide_3 : taps == 5 ? slide_5 : taps == 7 ? slide_7 : NULL;
    return job->stride != 2 ? NULL : taps == 3 ? slide_3_by_2 : taps == 5 ? slide_5_by_2 : NULL;
}

TACH_INLINE bool are_inside(const tach_depthwise_job *job, size_t row, size_t rows) {
    return row + rows <= job->rows && row * job->stride >= job->padding &&
           padding_after(job, row + rows) == 0;
}

__attribute__((noinline)) static void any_filter(const tach_depthwise_job *restrict job) {
    for (size_t row = 0; row < job->rows;) {
        if (are_inside(job, row, DEPTHWISE_ROWS)) {
            FOR_EACH_VECTOR(job->channels, depthwise_tile(job, row, DEPTHWISE_ROWS, i, lanes));
            row += DEPTHWISE_ROWS;
        } else if (are_inside(job, row, 3)) {
            FOR_EACH_VECTOR(job->channels, depthwise_tile(job, row, 3, i, lanes));
            row += 3;
        } else {
            FOR_EACH_VECTOR(job->channels, depthwise_tile(job, row, 1, i, lanes));
            row++;
        }
    }
}

static void depthwise(const tach_depthwise_job *job) {
    depthwise_function *sliding = slide_for(job);
    (sliding ? sliding : any_filter)(job);
    if (!is_applied_to_sums(job->activation))
        activate_quickly(job->activation, job->y, job->y, job->rows, job->channels, job->y_stride);
}

#endif
