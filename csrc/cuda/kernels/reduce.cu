// One pass of a sum or a maximum, in a fixed order.
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/reduce.h"

TACH_DEVICE float combine(tach_reduction op, float a, float b) {
    return op == TACH_SUM ? a + b : larger(a, b);
}

TACH_KERNEL(tach_reduce_pass, tach_reduce_parameters, TACH_REDUCE_THREADS, 6) {
    const size_t team = grid_index() / (size_t(p.along) * p.across);
    const size_t strips = (p.inner + p.across - 1) / p.across, line = team / strips;
    const size_t column = team % strips * p.across + threadIdx.x % p.across;
    const unsigned place = threadIdx.x / p.across % p.along;
    const bool has_work = line < p.outer * p.pieces && column < p.inner;

    float result = p.op == TACH_SUM ? 0.0f : -INFINITY;
    if (has_work) {
        const size_t piece_length = size_t(p.along) * TACH_REDUCE_RUN;
        const size_t start = line % p.pieces * piece_length;
        const unsigned count = unsigned(min(piece_length, p.length - start));
        const float *x = p.x + (line / p.pieces * p.length + start) * p.inner + column;
        // Four loads are in flight at a time.
        for (unsigned first = place; first < count; first += 4 * p.along) {
            float values[4];
#pragma unroll
            for (unsigned i = 0; i < 4; i++) {
                const unsigned at = first + i * p.along;
                values[i] = at < count ? x[at * p.inner] : p.op == TACH_SUM ? 0.0f : -INFINITY;
            }
            result = combine(p.op, result,
                             combine(p.op, combine(p.op, values[0], values[1]),
                                     combine(p.op, values[2], values[3])));
        }
    }

    float *results = shared_memory<float>();
    for (unsigned half = p.along / 2; half; half /= 2) {
        if (place >= half && place < 2 * half) results[threadIdx.x] = result;
        __syncthreads();
        if (place < half) result = combine(p.op, result, results[threadIdx.x + half * p.across]);
    }
    if (has_work && place == 0) p.y[line * p.inner + column] = result;
}
