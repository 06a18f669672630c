/* The gates of recurrent cells. Each step waits for the one before, so these are written for a
 * short chain of dependent instructions. */
#ifndef TACH_KERNELS_SIMD_CELLS_H
#define TACH_KERNELS_SIMD_CELLS_H

#include "kernels/simd/functions.h"

/* c0 + c1 u + ... + c4 u^4, in three dependent steps. */
TACH_INLINE vfloat v_quartic(vfloat u, vfloat square, const float c[5]) {
    const vfloat low = v_fma(u, v_splat(c[1]), v_splat(c[0]));
    const vfloat high = v_fma(u, v_splat(c[3]), v_splat(c[2]));
    return v_fma(v_fma(square, v_splat(c[4]), high), square, low);
}

/* A minimax rational fit of tanh on [-9, 9], within 3e-8 of its value before rounding. Beyond that
 * range, tanh rounds to 1. */
TACH_INLINE vfloat v_rational_tanh(vfloat x) {
    static const float above[] = {1, 0.133839803f, 3.49899612e-3f, 2.06612634e-5f, 1.34198232e-8f};
    static const float below[] = {1, 0.467173018f, 2.58902066e-2f, 3.29103845e-4f, 7.80472987e-7f};
    const vfloat bounded = v_min(v_splat(9.0f), v_max(v_splat(-9.0f), x));
    const vfloat u = bounded * bounded, square = u * u;
    return bounded * v_quartic(u, square, above) / v_quartic(u, square, below);
}

/* sigmoid(x) = (1 + tanh(x / 2)) / 2 */
TACH_INLINE vfloat v_gate(vfloat x) {
    return v_fma(v_rational_tanh(0.5f * x), v_splat(0.5f), v_splat(0.5f));
}

static void lstm_cell(const float *gates, const float *c, float *new_c, float *new_h,
                      size_t width) {
    FOR_EACH_VECTOR(width, {
        const vfloat added = v_gate(V_GET(gates)) * v_rational_tanh(V_GET(gates + 3 * width));
        V_PUT(new_c, v_fma(v_gate(V_GET(gates + 2 * width)), V_GET(c), added));
    });
    FOR_EACH_VECTOR(width,
                    V_PUT(new_h, v_gate(V_GET(gates + width)) * v_rational_tanh(V_GET(new_c))));
}

static void gru_cell(const float *from_x, const float *from_h, const float *h, float *new_h,
                     size_t width) {
    FOR_EACH_VECTOR(width, {
        const vfloat reset = v_gate(V_GET(from_x + width) + V_GET(from_h + width));
        const vfloat update = v_gate(V_GET(from_x) + V_GET(from_h));
        const vfloat candidate =
            v_rational_tanh(v_fma(reset, V_GET(from_h + 2 * width), V_GET(from_x + 2 * width)));
        V_PUT(new_h, v_fma(1.0f - update, candidate, update * V_GET(h)));
    });
}

#endif
