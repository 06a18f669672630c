#include "kernels/avx2/vector.h"

#include "kernels/simd/dots.h"
#include "kernels/simd/int8_dots.h"
#include "kernels/simd/product.h"

DEFINE_FLOAT32_KERNELS(tach_float32_avx2);
DEFINE_FLOAT16_KERNELS(tach_float16_avx2);
DEFINE_INT8_KERNELS(tach_int8_avx2);
