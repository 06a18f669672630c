#include "kernels/avx512/vector.h"

#include "kernels/simd/elementwise.h"

const tach_elementwise_kernels tach_elementwise_avx512 = ELEMENTWISE_KERNELS;
