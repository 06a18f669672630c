#include "core/cpu.h"

/* The emulated features. AVX2 is real or absent. */
unsigned tach_cpu_features(void) {
    const unsigned real = __builtin_cpu_supports("avx2") ? TACH_CPU_AVX2 : 0;
    return real | TACH_CPU_AVX512 | TACH_CPU_AVX512_VNNI | TACH_CPU_NEON_DOT;
}
