/* The optimizers' steps, each in one pass over memory. */
#ifndef TACH_KERNELS_SIMD_OPTIMIZERS_H
#define TACH_KERNELS_SIMD_OPTIMIZERS_H

#include "kernels/elementwise.h"

/* Flushes tiny values to zero. Where a gradient stays zero, they would decay into subnormals, which
 * are slow. */
TACH_INLINE vfloat v_flush_tiny(vfloat v) {
    return v_if_less(v_abs(v), v_splat(0x1p-110f), v_splat(0.0f), v);
}

static void adamw(tach_adamw_factors factors, float *parameter, const float *grad, float *mean,
                  float *square, size_t count) {
    FOR_EACH_VECTOR(count, {
        const vfloat g = V_GET(grad), old_mean = V_GET(mean);
        const vfloat m = v_flush_tiny(v_fma(g - old_mean, v_splat(factors.mean_rate), old_mean));
        const vfloat s =
            v_flush_tiny(v_fma(g * factors.square_rate, g, V_GET(square) * factors.square_kept));
        const vfloat denominator =
            v_fma(v_sqrt(s), v_splat(factors.root_correction), v_splat(factors.eps));
        V_PUT(mean, m);
        V_PUT(square, s);
        V_PUT(parameter, v_flush_tiny(V_GET(parameter) * factors.weight_kept -
                                      factors.step_size * m / denominator));
    });
}

static void sgd(tach_sgd_step step, float *parameter, const float *grad, float *velocity,
                size_t count) {
    const vfloat rate = v_splat((float)-step.learning_rate);
    const vfloat momentum = v_splat((float)step.momentum);
    const vfloat decay = v_splat((float)step.weight_decay);
    FOR_EACH_VECTOR(count, {
        const vfloat old = V_GET(parameter);
        vfloat change = v_fma(old, decay, V_GET(grad));
        if (velocity) {
            change = v_flush_tiny(v_fma(V_GET(velocity), momentum, change));
            V_PUT(velocity, change);
        }
        V_PUT(parameter, v_flush_tiny(v_fma(change, rate, old)));
    });
}

#endif
