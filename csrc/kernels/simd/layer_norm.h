/* Layer normalization of one row, and its gradients. */
#ifndef TACH_KERNELS_SIMD_LAYER_NORM_H
#define TACH_KERNELS_SIMD_LAYER_NORM_H

#include "kernels/simd/reduce.h"

typedef struct {
    vfloat mean;
    vfloat inverse_deviation;
} row_moments;

/* In two passes, so that a large mean does not swallow the variance. */
TACH_INLINE row_moments moments_of(const float *x, size_t count, float eps) {
    const vfloat anchor = v_splat(x[0]);
    vfloat sum = v_splat(0.0f), squares = v_splat(0.0f);
    FOR_EACH_VECTOR(count, sum += V_GET_OR(x, anchor) - anchor);
    const vfloat mean = anchor + v_sum_lanes(sum) / (float)count;
    FOR_EACH_VECTOR(count, {
        const vfloat centred = V_GET_OR(x, mean) - mean;
        squares = v_fma(centred, centred, squares);
    });
    return (row_moments){mean, 1.0f / v_sqrt(v_sum_lanes(squares) / (float)count + eps)};
}

static void layer_norm(const float *x, const float *weight, const float *bias, float eps, float *y,
                       size_t count) {
    const row_moments row = moments_of(x, count, eps);
    FOR_EACH_VECTOR(count, {
        const vfloat normal = (V_GET(x) - row.mean) * row.inverse_deviation;
        V_PUT(y, v_fma(normal, V_GET(weight), V_GET(bias)));
    });
}

static void layer_norm_backward(const float *x, const float *weight, float eps, const float *grad,
                                float *x_grad, float *weight_grad, float *bias_grad, size_t count) {
    const row_moments row = moments_of(x, count, eps);
    vfloat plain = v_splat(0.0f), along = v_splat(0.0f);
    FOR_EACH_VECTOR(count, {
        const vfloat normal = (V_GET_OR(x, row.mean) - row.mean) * row.inverse_deviation;
        const vfloat incoming = V_GET(grad), scaled = incoming * V_GET(weight);
        plain += scaled;
        along = v_fma(scaled, normal, along);
        V_PUT(weight_grad, v_fma(incoming, normal, V_GET(weight_grad)));
        V_PUT(bias_grad, incoming + V_GET(bias_grad));
    });
    plain = v_sum_lanes(plain) / (float)count;
    along = v_sum_lanes(along) / (float)count;
    FOR_EACH_VECTOR(count, {
        const vfloat normal = (V_GET(x) - row.mean) * row.inverse_deviation;
        const vfloat scaled = V_GET(grad) * V_GET(weight);
        V_PUT(x_grad, (scaled - v_fma(normal, along, plain)) * row.inverse_deviation);
    });
}

#endif
