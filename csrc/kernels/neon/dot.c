/* Compiled for CPUs with the dot product, which vector.h then uses. */
#include "kernels/neon/vector.h"

#include "kernels/simd/int8_dots.h"
#include "kernels/simd/product.h"

DEFINE_INT8_KERNELS(tach_int8_neon_dot);
