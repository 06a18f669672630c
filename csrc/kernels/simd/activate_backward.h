/* The gradients of the activations, from their input `x` or their output `y`. */
#ifndef TACH_KERNELS_SIMD_ACTIVATE_BACKWARD_H
#define TACH_KERNELS_SIMD_ACTIVATE_BACKWARD_H

#include "kernels/simd/functions.h"
#include "kernels/simd/reduce.h"

TACH_INLINE vfloat identity_grad(vfloat y, vfloat grad) {
    (void)y;
    return grad;
}

TACH_INLINE vfloat relu_grad(vfloat y, vfloat grad) {
    return v_if_less(v_splat(0.0f), y, grad, v_splat(0.0f));
}

TACH_INLINE vfloat elu_grad(vfloat y, vfloat grad) {
    return v_if_less(v_splat(0.0f), y, grad, grad * (y + 1.0f));
}

TACH_INLINE vfloat leaky_relu_grad(vfloat y, vfloat grad) {
    return v_if_less(v_splat(0.0f), y, grad, grad * LEAKY_SLOPE);
}

TACH_INLINE vfloat sigmoid_grad(vfloat y, vfloat grad) { return grad * y * (1.0f - y); }

TACH_INLINE vfloat tanh_grad(vfloat y, vfloat grad) { return grad * (1.0f - y * y); }

TACH_INLINE vfloat gelu_grad(vfloat x, vfloat grad) {
    return grad * v_fma(x * 0.39894228f, v_exp_nonpositive(-0.5f * x * x), v_normal_cdf(x));
}

TACH_INLINE vfloat gelu_tanh_grad(vfloat x, vfloat grad) {
    const vfloat gate = v_gelu_tanh_gate(x);
    const vfloat slope = v_fma(x * x, v_splat(3 * GELU_CUBIC), v_splat(GELU_LINEAR));
    return grad * v_fma(x * gate * (1.0f - gate), slope, gate);
}

TACH_INLINE vfloat silu_grad(vfloat x, vfloat grad) {
    const vfloat gate = v_sigmoid(x);
    return grad * v_fma(x * gate, 1.0f - gate, gate);
}

TACH_INLINE void map_grads(vfloat (*function)(vfloat, vfloat), const float *saved,
                           const float *grad, float *out, size_t count) {
    FOR_EACH_VECTOR(count, V_PUT(out, function(V_GET(saved), V_GET(grad))));
}

TACH_INLINE void softmax_row_grad(const float *y, const float *grad, float *out, size_t count) {
    vfloat along = v_splat(0.0f);
    FOR_EACH_VECTOR(count, along = v_fma(V_GET(y), V_GET(grad), along));
    along = v_sum_lanes(along);
    FOR_EACH_VECTOR(count, V_PUT(out, V_GET(y) * (V_GET(grad) - along)));
}

static void activate_backward(tach_activation activation, const float *saved, const float *grad,
                              float *out, size_t rows, size_t columns) {
    const size_t count = rows * columns;
    switch (activation) {
    case TACH_IDENTITY: map_grads(identity_grad, saved, grad, out, count); break;
    case TACH_RELU: map_grads(relu_grad, saved, grad, out, count); break;
    case TACH_SIGMOID: map_grads(sigmoid_grad, saved, grad, out, count); break;
    case TACH_TANH: map_grads(tanh_grad, saved, grad, out, count); break;
    case TACH_GELU: map_grads(gelu_grad, saved, grad, out, count); break;
    case TACH_GELU_TANH: map_grads(gelu_tanh_grad, saved, grad, out, count); break;
    case TACH_SILU: map_grads(silu_grad, saved, grad, out, count); break;
    case TACH_ELU: map_grads(elu_grad, saved, grad, out, count); break;
    case TACH_LEAKY_RELU: map_grads(leaky_relu_grad, saved, grad, out, count); break;
    case TACH_SOFTMAX:
        for (size_t at = 0; at < count; at += columns) {
            softmax_row_grad(saved + at, grad + at, out + at, columns);
        }
        break;
    }
}

#endif
