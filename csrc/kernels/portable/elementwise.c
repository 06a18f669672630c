#include "kernels/portable/vector.h"

#include "kernels/simd/elementwise.h"

const tach_elementwise_kernels tach_elementwise_portable = ELEMENTWISE_KERNELS;
