/* The gates of recurrent cells. Each step waits for the one before, so they use the tanh with the
 * shorter chain of dependent instructions. */
#ifndef TACH_KERNELS_SIMD_CELLS_H
#define TACH_KERNELS_SIMD_CELLS_H

#include "kernels/simd/functions.h"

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
