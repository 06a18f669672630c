#include "kernels/avx2/vector.h"

#include "kernels/simd/product.h"
#include "kernels/simd/quantize.h"

DEFINE_FLOAT_KERNELS(tach_float32_avx2, TACH_FLOAT32);
DEFINE_FLOAT_KERNELS(tach_float16_avx2, TACH_FLOAT16);
DEFINE_INT8_KERNELS(tach_int8_avx2);
