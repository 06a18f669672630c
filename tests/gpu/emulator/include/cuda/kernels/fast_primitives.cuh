// csrc/cuda/kernels/fast_primitives.cuh for the CPU.
#ifndef TACH_CUDA_FAST_PRIMITIVES_CUH
#define TACH_CUDA_FAST_PRIMITIVES_CUH

#include "cuda/kernels/primitives.cuh"

inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0.0f, x) : x; }
inline float fast_exp2(float x) { return flushed(inexact(exp2f(flushed(x)), 2)); }
inline float fast_reciprocal(float x) { return flushed(inexact(1.0f / flushed(x), 1)); }

inline uint32_t pack_relu_halves(float first, float second) {
    return relu_halves(pack_halves(first, second));
}

// The hardware may forgive a stray address; this does not.
inline void prefetch_to_l2(const void *address) {
    (void)*static_cast<const volatile char *>(address);
}

#endif
