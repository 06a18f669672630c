// Activations on a warp's tiles. Each touches the first `used` blocks. The code is unrolled over up
// to 128 registers, so it is kept short.
#ifndef TACH_CUDA_MLP_ACTIVATIONS_CUH
#define TACH_CUDA_MLP_ACTIVATIONS_CUH

#include <float.h>

#include "cuda/kernels/mlp_tiles.cuh"

constexpr float log2_e = 1.442695041f;

// Calls `visit(row, value)` for each value that the lane holds.
template <unsigned tiles, unsigned blocks, typename Visit>
TACH_DEVICE void for_each_value(Sums (&sums)[tiles][blocks], unsigned used, Visit visit) {
#pragma unroll
    for (unsigned block = 0; block < blocks; block++) {
        if (block >= used) break;
#pragma unroll
        for (unsigned i = 0; i < 8 * tiles; i++) {
            visit(i / 4, sums[i / 8][block].at(i / 4 % 2, i % 4));
        }
    }
}

// Every smooth activation is factor * sigmoid(x * P(x^2)) + offset, where the factor may be x.
struct Curve {
    float polynomial[5];
    float factor, offset;
    bool factor_is_x;
};

TACH_DEVICE Curve curve_of(unsigned activation) {
    switch (activation) {
    case TACH_SIGMOID: return {{1.0f}, 1.0f, 0.0f, false};
    case TACH_TANH: return {{2.0f}, 2.0f, -1.0f, false};
    case TACH_GELU_TANH: return {{1.5957691f, 0.071354816f}, 0.0f, 0.0f, true};
    case TACH_GELU: // A minimax fit, within 4e-6 of the erf form.
        return {
            {1.595704f, 0.072878646f, -2.2867195e-4f, -6.3865191e-5f, 2.3466969e-6f}, 0, 0, true};
    default: return {{1.0f}, 0.0f, 0.0f, true};
    }
}

template <unsigned tiles, unsigned blocks>
TACH_DEVICE void apply_curve(Sums (&sums)[tiles][blocks], unsigned used, unsigned activation) {
    Curve curve = curve_of(activation);
#pragma unroll
    for (float &coefficient : curve.polynomial) coefficient *= -log2_e;
    for_each_value(sums, used, [&](unsigned, float &x) {
        // The GELUs' gates are flat long before the cap, which keeps P finite.
        const float square = fminf(x * x, 100.0f);
        float slope = curve.polynomial[4];
#pragma unroll
        for (int i = 3; i >= 0; i--) slope = fmaf(slope, square, curve.polynomial[i]);
        const float gate = fast_reciprocal(1.0f + fast_exp2(x * slope));
        x = fmaf(curve.factor_is_x ? x : curve.factor, gate, curve.offset);
    });
}

// Applies any activation but softmax. A hidden layer's ReLU is applied by `rounded` instead.
template <unsigned tiles, unsigned blocks>
TACH_DEVICE void activate_values(Sums (&sums)[tiles][blocks], unsigned used,
                                 const tach_fused_step &step) {
    if (step.activation > TACH_RELU) {
        apply_curve(sums, used, step.activation);
    } else if (step.activation == TACH_RELU && step.destination == TACH_TO_Y) {
        for_each_value(sums, used, [](unsigned, float &x) { x = activate(TACH_RELU, x); });
    }
}

// A row's running softmax state: its maximum `peak`, and the total of exp(x - peak) over this
// lane's values. Padding has a bias of minus infinity, and adds nothing. The maximum ignores a NaN,
// which reaches the whole row through the total.
struct alignas(8) Spread {
    float peak, total;
};

TACH_DEVICE Spread no_spread() { return {-FLT_MAX, 0.0f}; }
TACH_DEVICE float exp_below(float x, float peak) { return fast_exp2((x - peak) * log2_e); }

TACH_DEVICE Spread merged(Spread a, Spread b) {
    const float peak = fmaxf(a.peak, b.peak);
    return {peak, a.total * exp_below(a.peak, peak) + b.total * exp_below(b.peak, peak)};
}

template <unsigned tiles, unsigned blocks>
TACH_DEVICE void measure(Sums (&sums)[tiles][blocks], unsigned used, Spread (&rows)[2 * tiles]) {
    float peaks[2 * tiles];
#pragma unroll
    for (float &peak : peaks) peak = -FLT_MAX;
    for_each_value(sums, used, [&](unsigned row, float x) { peaks[row] = fmaxf(peaks[row], x); });
#pragma unroll
    for (unsigned row = 0; row < 2 * tiles; row++) {
        rows[row] = merged(rows[row], {warp_max<4>(peaks[row]), 0.0f});
    }
    for_each_value(sums, used,
                   [&](unsigned row, float x) { rows[row].total += exp_below(x, rows[row].peak); });
}

template <unsigned tiles, unsigned blocks>
TACH_DEVICE void normalize(Sums (&sums)[tiles][blocks], unsigned used,
                           const Spread (&rows)[2 * tiles]) {
    float scales[2 * tiles];
#pragma unroll
    for (unsigned row = 0; row < 2 * tiles; row++) {
        scales[row] = fast_reciprocal(warp_sum<4>(rows[row].total));
    }
    for_each_value(sums, used,
                   [&](unsigned row, float &x) { x = exp_below(x, rows[row].peak) * scales[row]; });
}

#endif
