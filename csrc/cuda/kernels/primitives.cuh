// The hardware features that the kernels use beyond plain C++. The emulator in tests/gpu/ has a
// header of the same name, so a kernel that keeps to these also runs on the CPU, under its checks.
// All 32 lanes of a warp must reach a warp function together.
#ifndef TACH_CUDA_PRIMITIVES_CUH
#define TACH_CUDA_PRIMITIVES_CUH

#include <cuda_fp16.h>
#include <stddef.h>
#include <stdint.h>

// Opens a kernel's definition. Its one argument is `p`. The bounds cap its registers, so that
// `blocks` blocks of `threads` threads fit a multiprocessor.
#define TACH_KERNEL(name, Parameters, threads, blocks)                                             \
    extern "C" __global__ void __launch_bounds__(threads, blocks)                                  \
        name(const __grid_constant__ Parameters p)

#define TACH_DEVICE static __device__ __forceinline__

// The block's shared memory, aligned to 16 bytes. The launch gives its size.
template <typename T> TACH_DEVICE T *shared_memory() {
    extern __shared__ uint4 block_memory[];
    return reinterpret_cast<T *>(block_memory);
}

template <typename T> TACH_DEVICE T shuffle(T value, unsigned from_lane) {
    return __shfl_sync(0xffffffffu, value, int(from_lane));
}

template <typename T> TACH_DEVICE T shuffle_xor(T value, unsigned lane_mask) {
    return __shfl_xor_sync(0xffffffffu, value, int(lane_mask));
}

// Packs two halves into one word, the first in its low bits. Beyond +-65,504 they become infinite.
TACH_DEVICE uint32_t pack_halves(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

TACH_DEVICE float half_to_float(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
TACH_DEVICE uint16_t float_to_half(float value) { return __half_as_ushort(__float2half_rn(value)); }

// ReLU on both halves, which keeps a NaN.
TACH_DEVICE uint32_t relu_halves(uint32_t pair) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0u));
    return pair;
}

// sums (16x8) += a (16x16) * b (16x8), across a warp. With g = lane / 4 and t = 2 * (lane % 4):
//   a[0..3] hold columns t and t + 1 of: row g; row g + 8; and those two again, 8 columns on
//   b0, b1 hold rows t and t + 1 of column g; and the same, 8 rows on
//   sums hold (g, t), (g, t + 1), (g + 8, t), (g + 8, t + 1)
TACH_DEVICE void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Transposes an 8x8 matrix of halves, of which each lane holds (g, t) and (g, t + 1).
TACH_DEVICE uint32_t transpose_halves(uint32_t pair) {
    uint32_t transposed;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(pair));
    return transposed;
}

#endif
