#include "kernels/portable/vector.h"

#include "kernels/simd/dots.h"
#include "kernels/simd/int8_dots.h"
#include "kernels/simd/product.h"

DEFINE_FLOAT32_KERNELS(tach_float32_portable);
DEFINE_FLOAT16_KERNELS(tach_float16_portable);
DEFINE_INT8_KERNELS(tach_int8_portable);
