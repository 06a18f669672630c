#include "kernels/neon/vector.h"

#include "kernels/simd/elementwise.h"

const tach_elementwise_kernels tach_elementwise_neon = ELEMENTWISE_KERNELS;
