#include "core/cpu.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <stdbool.h>

/* Older compilers' __builtin_cpu_supports does not know F16C. */
static bool has_f16c(void) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

unsigned tach_cpu_features(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c()) return 0;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
        return TACH_CPU_AVX2;
    }
    const unsigned vnni = __builtin_cpu_supports("avx512vnni") ? TACH_CPU_AVX512_VNNI : 0;
    return TACH_CPU_AVX2 | TACH_CPU_AVX512 | vnni;
}
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>

unsigned tach_cpu_features(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? TACH_CPU_NEON_DOT : 0;
}
#else
unsigned tach_cpu_features(void) { return 0; }
#endif
