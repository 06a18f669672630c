/* The gates of recurrent cells. Each step waits for the one before, so they use the tanh with the
 * shorter chain of dependent instructions. */
#ifndef TACH_KERNELS_SIMD_CELLS_H
#define TACH_KERNELS_SIMD_CELLS_H

#include "kernels/simd/functions.h"

/* From tanh(x / 2) to sigmoid(x). */
TACH_INLINE vfloat v_gate(vfloat half_tanh) {
    return v_fma(half_tanh, v_splat(0.5f), v_splat(0.5f));
}

TACH_INLINE vfloat v_rational_tanh(vfloat x) {
    vfloat y;
    rational_tanhs(&x, &y, 1);
    return y;
}

static void lstm_cell(const float *gates, const float *c, float *new_c, float *new_h,
                      size_t width) {
    FOR_EACH_VECTOR(width, {
        vfloat sums[3] = {0.5f * V_GET(gates), 0.5f * V_GET(gates + 2 * width),
                          V_GET(gates + 3 * width)},
               fits[3];
        rational_tanhs(sums, fits, 3);
        V_PUT(new_c, v_fma(v_gate(fits[1]), V_GET(c), v_gate(fits[0]) * fits[2]));
    });
    FOR_EACH_VECTOR(width, {
        vfloat sums[2] = {0.5f * V_GET(gates + width), V_GET(new_c)}, fits[2];
        rational_tanhs(sums, fits, 2);
        V_PUT(new_h, v_gate(fits[0]) * fits[1]);
    });
}

static void gru_cell(const float *from_x, const float *from_h, const float *h, float *new_h,
                     size_t width) {
    FOR_EACH_VECTOR(width, {
        vfloat sums[2], fits[2];
        sums[0] = 0.5f * (V_GET(from_x + width) + V_GET(from_h + width));
        sums[1] = 0.5f * (V_GET(from_x) + V_GET(from_h));
        rational_tanhs(sums, fits, 2);
        const vfloat reset = v_gate(fits[0]), update = v_gate(fits[1]);
        const vfloat candidate =
            v_rational_tanh(v_fma(reset, V_GET(from_h + 2 * width), V_GET(from_x + 2 * width)));
        V_PUT(new_h, v_fma(1.0f - update, candidate, update * V_GET(h)));
    });
}

#endif
