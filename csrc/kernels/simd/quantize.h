/* A row of floats to the bytes that v_dot_bytes takes. */
#ifndef TACH_KERNELS_SIMD_QUANTIZE_H
#define TACH_KERNELS_SIMD_QUANTIZE_H

#include <math.h>

#include "kernels/simd/reduce.h"
#include "kernels/table.h"

/* Stores the integers of the vector at input `i`, and returns the sizes of the negative ones. */
TACH_INLINE vuint store_rounded(char *bytes, size_t i, vfloat scaled) {
    const vfloat rounder = v_splat(TACH_ROUNDER + INT8_INPUT_SHIFT);
    const vuint rounded = (vuint)(scaled + rounder);
    v_store_bytes(bytes + (INT8_SIGNS_APART ? 2 * i : i), rounded);
    return (vuint)v_max_int((vint)((vuint)rounder - rounded), (vint){0});
}

static tach_quantized_row quantize(const float *x, size_t count, char *bytes) {
    const size_t last = (count - 1) / LANES * LANES;
    const vfloat tail = v_load_first(x + last, count - last, v_splat(0.0f));
    /* Compared as integers, NaN is the largest size of all, so it is never lost. */
    vint peaks = v_max_int((vint)v_splat(TACH_SMALLEST_PEAK), (vint)v_abs(tail));
    for (size_t i = 0; i < last; i += LANES) peaks = v_max_int(peaks, (vint)v_abs(v_load(x + i)));
    const vfloat peak = (vfloat)v_max_int_lanes(peaks);

    const vfloat inverse = 127.0f / peak;
    vuint negative_sizes = store_rounded(bytes, last, tail * inverse);
    for (size_t i = 0; i < last; i += LANES) {
        negative_sizes += store_rounded(bytes, i, v_load(x + i) * inverse);
    }
    V_FOLD(negative_sizes, negative_sizes + (vuint)other)
    return (tach_quantized_row){isfinite(peak[0]) ? peak[0] / 127.0f : NAN,
                                INT8_SIGNS_APART ? (int32_t)negative_sizes[0] : 0};
}

#endif
