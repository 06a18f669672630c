/* A row of floats to the bytes that v_dot_bytes takes. */
#ifndef TACH_KERNELS_SIMD_QUANTIZE_H
#define TACH_KERNELS_SIMD_QUANTIZE_H

#include <math.h>

#include "kernels/packed.h"
#include "kernels/simd/reduce.h"

static float quantize(const float *x, size_t count, char *bytes) {
    const size_t last = (count - 1) / LANES * LANES;
    const vfloat tail = v_load_first(x + last, count - last, v_splat(0.0f));
    /* Compared as integers, NaN is the largest size of all, so it is never lost. */
    vint peaks = v_max_int((vint)v_splat(TACH_SMALLEST_PEAK), (vint)v_abs(tail));
    for (size_t i = 0; i < last; i += LANES) peaks = v_max_int(peaks, (vint)v_abs(v_load(x + i)));
    const vfloat peak = (vfloat)v_max_int_lanes(peaks);

    const vfloat inverse = 127.0f / peak;
    const float rounder = TACH_ROUNDER + INT8_INPUT_SHIFT;
    for (size_t i = 0; i < last; i += LANES) {
        v_store_bytes(bytes + i, (vuint)(v_load(x + i) * inverse + rounder));
    }
    v_store_bytes(bytes + last, (vuint)(tail * inverse + rounder));
    return isfinite(peak[0]) ? peak[0] / 127.0f : NAN;
}

#endif
