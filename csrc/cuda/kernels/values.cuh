// Loads and stores of one value, or of four neighbours at once, held as float32 or as halves.
#ifndef TACH_CUDA_VALUES_CUH
#define TACH_CUDA_VALUES_CUH

#include "cuda/kernels/common.cuh"

TACH_DEVICE float load_value(const void *from, size_t at, bool half) {
    return half ? half_to_float(static_cast<const uint16_t *>(from)[at])
                : static_cast<const float *>(from)[at];
}

TACH_DEVICE void store_value(void *to, size_t at, bool half, float value) {
    if (half) {
        static_cast<uint16_t *>(to)[at] = float_to_half(value);
    } else {
        static_cast<float *>(to)[at] = value;
    }
}

TACH_DEVICE void load_values(const void *from, size_t at, bool half, float (&values)[1]) {
    values[0] = load_value(from, at, half);
}

TACH_DEVICE void store_values(void *to, size_t at, bool half, const float (&values)[1]) {
    store_value(to, at, half, values[0]);
}

// The first of four is aligned to their size.
TACH_DEVICE void load_values(const void *from, size_t at, bool half, float (&values)[4]) {
    if (half) {
        const uint2 pairs =
            *reinterpret_cast<const uint2 *>(static_cast<const uint16_t *>(from) + at);
        values[0] = half_to_float(uint16_t(pairs.x));
        values[1] = half_to_float(uint16_t(pairs.x >> 16));
        values[2] = half_to_float(uint16_t(pairs.y));
        values[3] = half_to_float(uint16_t(pairs.y >> 16));
    } else {
        const float4 four =
            *reinterpret_cast<const float4 *>(static_cast<const float *>(from) + at);
        values[0] = four.x;
        values[1] = four.y;
        values[2] = four.z;
        values[3] = four.w;
    }
}

TACH_DEVICE void store_values(void *to, size_t at, bool half, const float (&values)[4]) {
    if (half) {
        *reinterpret_cast<uint2 *>(static_cast<uint16_t *>(to) + at) =
            uint2{pack_halves(values[0], values[1]), pack_halves(values[2], values[3])};
    } else {
        *reinterpret_cast<float4 *>(static_cast<float *>(to) + at) =
            float4{values[0], values[1], values[2], values[3]};
    }
}

#endif
