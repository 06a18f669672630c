// Helpers that several kernels share.
#ifndef TACH_CUDA_COMMON_CUH
#define TACH_CUDA_COMMON_CUH

#include "cuda/kernels/primitives.cuh"
#include "tensortach/types.h"

constexpr unsigned warp_lanes = 32;

TACH_DEVICE unsigned lane_index() { return threadIdx.x % warp_lanes; }
TACH_DEVICE size_t grid_index() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }
TACH_DEVICE size_t grid_size() { return size_t(gridDim.x) * blockDim.x; }

// Unlike fmaxf, it keeps a NaN.
TACH_DEVICE float larger(float a, float b) { return a > b || a != a ? a : b; }

// Reduces over each group of `lanes` adjacent lanes. Every lane gets the result.
template <unsigned lanes = warp_lanes, typename T> TACH_DEVICE T warp_sum(T value) {
#pragma unroll
    for (unsigned mask = lanes / 2; mask; mask /= 2) value += shuffle_xor(value, mask);
    return value;
}

template <unsigned lanes = warp_lanes> TACH_DEVICE float warp_max(float value) {
#pragma unroll
    for (unsigned mask = lanes / 2; mask; mask /= 2) {
        value = larger(value, shuffle_xor(value, mask));
    }
    return value;
}

TACH_DEVICE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
TACH_DEVICE float normal_cdf(float x) { return 0.5f * erfcf(-0.70710678f * x); }

// (1 + tanh u) / 2 is sigmoid(2u), which loses nothing in the negative tail.
TACH_DEVICE float gelu_tanh_gate(float x) {
    return sigmoid(x * (1.5957691f + 0.071354816f * x * x));
}

// Applies any activation but softmax, which needs a whole row.
TACH_DEVICE float activate(tach_activation activation, float x) {
    switch (activation) {
    case TACH_RELU: return x < 0.0f ? 0.0f : x;
    case TACH_SIGMOID: return sigmoid(x);
    case TACH_TANH: return tanhf(x);
    case TACH_GELU: return x * normal_cdf(x);
    case TACH_GELU_TANH: return x * gelu_tanh_gate(x);
    case TACH_SILU: return x * sigmoid(x);
    default: return x;
    }
}

// Returns the derivative. `saved` is the input for the two GELUs and SiLU, and the output for the
// others.
TACH_DEVICE float activation_slope(tach_activation activation, float saved) {
    const float x = saved;
    switch (activation) {
    case TACH_RELU: return saved > 0.0f ? 1.0f : 0.0f;
    case TACH_SIGMOID: return saved * (1.0f - saved);
    case TACH_TANH: return 1.0f - saved * saved;
    case TACH_GELU: return normal_cdf(x) + x * 0.39894228f * expf(-0.5f * x * x);
    case TACH_GELU_TANH: {
        const float gate = gelu_tanh_gate(x), bell = gate * (1.0f - gate);
        // For large |x| the cubic overflows, but the sigmoid's derivative is zero there.
        return gate + x * bell * (bell == 0.0f ? 0.0f : 1.5957691f + 0.21406445f * x * x);
    }
    case TACH_SILU: {
        const float gate = sigmoid(x);
        return gate * (1.0f + x * (1.0f - gate));
    }
    default: return 1.0f;
    }
}

#endif
