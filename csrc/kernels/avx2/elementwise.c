#include "kernels/avx2/vector.h"

#include "kernels/simd/elementwise.h"

const tach_elementwise_kernels tach_elementwise_avx2 = ELEMENTWISE_KERNELS;
