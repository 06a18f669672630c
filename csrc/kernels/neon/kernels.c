#include "kernels/neon/vector.h"

#include "kernels/simd/product.h"
#include "kernels/simd/quantize.h"

DEFINE_FLOAT_KERNELS(tach_float32_neon, TACH_FLOAT32);
DEFINE_FLOAT_KERNELS(tach_float16_neon, TACH_FLOAT16);
DEFINE_INT8_KERNELS(tach_int8_neon);
