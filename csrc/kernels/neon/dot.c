/* This file is compiled with the dot-product extension, so vector.h uses that instruction. */
#include "kernels/neon/vector.h"

#include "kernels/simd/int8_dots.h"
#include "kernels/simd/product.h"

DEFINE_INT8_KERNELS(tach_int8_neon_dot);
