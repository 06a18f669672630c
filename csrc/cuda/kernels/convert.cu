// Conversions between float32 and half.
#include "cuda/kernels/common.cuh"
#include "cuda/kernels/convert.h"

TACH_KERNEL(tach_to_half, tach_convert_parameters, 256, 1) {
    for (size_t i = grid_index(); i < p.count; i += grid_size()) {
        static_cast<uint16_t *>(p.to)[i] = float_to_half(static_cast<const float *>(p.from)[i]);
    }
}

TACH_KERNEL(tach_to_float, tach_convert_parameters, 256, 1) {
    for (size_t i = grid_index(); i < p.count; i += grid_size()) {
        static_cast<float *>(p.to)[i] = half_to_float(static_cast<const uint16_t *>(p.from)[i]);
    }
}
