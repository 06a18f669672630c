#define WITH_VNNI
#include "kernels/avx512/vector.h"

#include "kernels/simd/int8_dots.h"
#include "kernels/simd/product.h"

DEFINE_INT8_KERNELS(tach_int8_avx512_vnni);
