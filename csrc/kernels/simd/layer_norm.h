/* Layer normalization of rows, and its gradients. */
#ifndef TACH_KERNELS_SIMD_LAYER_NORM_H
#define TACH_KERNELS_SIMD_LAYER_NORM_H

#include "kernels/elementwise.h"
#include "kernels/simd/reduce.h"

typedef struct {
    vfloat mean;
    vfloat inverse_deviation;
} row_moments;

/* Takes two passes, so that a large mean causes no cancellation in the variance. If `centers` is
 * false, the mean is taken as zero. */
TACH_INLINE void find_moments(const float *x, size_t stride, size_t rows, size_t count, float eps,
                              bool centers, row_moments *moments) {
    vfloat anchor[INTERLEAVED_ROWS], sum[INTERLEAVED_ROWS], squares[INTERLEAVED_ROWS];
    FOR_EACH_ROW(moments[r].mean = sum[r] = squares[r] = v_splat(0.0f));
    if (centers) {
        FOR_EACH_ROW(anchor[r] = v_splat(x[r * stride]));
        FOR_EACH_VECTOR(count,
                        FOR_EACH_ROW(sum[r] += V_GET_OR(x + r * stride, anchor[r]) - anchor[r]));
        FOR_EACH_ROW(moments[r].mean = anchor[r] + v_sum_lanes(sum[r])[0] / (float)count);
    }
    FOR_EACH_VECTOR(count, FOR_EACH_ROW({
                        const vfloat centred =
                            V_GET_OR(x + r * stride, moments[r].mean) - moments[r].mean;
                        squares[r] = v_fma(centred, centred, squares[r]);
                    }));
    FOR_EACH_ROW({
        const float variance = v_sum_lanes(squares[r])[0] / (float)count;
        moments[r].inverse_deviation = v_splat(1.0f / v_sqrt(v_splat(variance + eps))[0]);
    });
}

TACH_INLINE void normalize(tach_norm norm, const float *x, size_t x_stride, float *y,
                           size_t y_stride, size_t rows) {
    row_moments moments[INTERLEAVED_ROWS];
    find_moments(x, x_stride, rows, norm.width, norm.eps, norm.centers, moments);
    FOR_EACH_VECTOR(norm.width, {
        const vfloat scale = V_GET(norm.weight), shift = V_GET(norm.bias);
        FOR_EACH_ROW({
            const vfloat centred = V_GET(x + r * x_stride) - moments[r].mean;
            V_PUT(y + r * y_stride, v_fma(centred * moments[r].inverse_deviation, scale, shift));
        });
    });
}

static void layer_norm(const tach_norm *norm, const float *x, size_t x_stride, float *y,
                       size_t y_stride, size_t rows) {
    size_t r = 0;
    for (; r + INTERLEAVED_ROWS <= rows; r += INTERLEAVED_ROWS) {
        normalize(*norm, x + r * x_stride, x_stride, y + r * y_stride, y_stride, INTERLEAVED_ROWS);
    }
    for (; r < rows; r++)
        normalize(*norm, x + r * x_stride, x_stride, y + r * y_stride, y_stride, 1);
}

static void layer_norm_backward(const float *x, const float *weight, float eps, const float *grad,
                                float *x_grad, float *weight_grad, float *bias_grad, size_t count) {
    row_moments row;
    find_moments(x, count, 1, count, eps, true, &row);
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
