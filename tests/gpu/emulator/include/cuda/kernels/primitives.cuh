// csrc/cuda/kernels/primitives.cuh for the CPU, with the built-ins of CUDA that the kernels use.
#ifndef TACH_CUDA_PRIMITIVES_CUH
#define TACH_CUDA_PRIMITIVES_CUH

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "inexact.h"
#include "threads.h"

#define TACH_KERNEL(name, Parameters, threads, blocks)                                             \
    static void name(const Parameters &p);                                                         \
    static const emulator::Kernel name##_entry(                                                    \
        __BASE_FILE__, #name, sizeof(Parameters), threads, blocks,                                 \
        [](const void *p) { name(*static_cast<const Parameters *>(p)); });                         \
    static void name(const Parameters &p)

#define TACH_DEVICE static inline
#define __device__
#define __forceinline__ inline

using emulator::blockDim;
using emulator::blockIdx;
using emulator::gridDim;
using emulator::threadIdx;

struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

inline void __syncthreads() { emulator::sync_block(); }
inline void __syncwarp() { emulator::sync_warp(); }
inline void __threadfence() {}
inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }

template <typename T> [[gnu::noinline, gnu::no_sanitize_thread]] T atomicAdd(T *address, T value) {
    emulator::check_atomic(address, sizeof value);
    const T before = *address;
    *address = before + value;
    return before;
}

template <typename T> T *shared_memory() { return static_cast<T *>(emulator::block_memory()); }

template <typename T> T shuffle(T value, unsigned from_lane) {
    const emulator::Offer *lanes = emulator::exchange("shuffle", &value, sizeof value);
    memcpy(&value, &lanes[from_lane % 32], sizeof value);
    return value;
}

template <typename T> T shuffle_xor(T value, unsigned lane_mask) {
    return shuffle(value, (threadIdx.x % 32) ^ lane_mask);
}

using emulator::float_to_half;
using emulator::half_to_float;
using emulator::multiply_add;
using emulator::transpose_halves;

inline uint32_t pack_halves(float first, float second) {
    return float_to_half(first) | uint32_t(float_to_half(second)) << 16;
}

inline uint32_t relu_halves(uint32_t pair) {
    const float first = half_to_float(uint16_t(pair)), second = half_to_float(uint16_t(pair >> 16));
    return pack_halves(first <= 0.0f ? 0.0f : first, second <= 0.0f ? 0.0f : second);
}

#endif
