// Faster forms of common operations. As with primitives.cuh, the emulator has its own version of
// this header.
#ifndef TACH_CUDA_FAST_PRIMITIVES_CUH
#define TACH_CUDA_FAST_PRIMITIVES_CUH

#include "cuda/kernels/primitives.cuh"

// Both are accurate to 2 ulp, and flush subnormal numbers to zero.
TACH_DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

TACH_DEVICE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// relu_halves(pack_halves(first, second)), in one instruction.
TACH_DEVICE uint32_t pack_relu_halves(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

TACH_DEVICE void prefetch_to_l2(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

#endif
