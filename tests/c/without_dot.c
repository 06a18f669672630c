/* Hides the CPU's int8 dot product from the library, through the linker's --wrap. */
#include "core/cpu.h"

unsigned real_cpu_features(void) __asm__("__real_tach_cpu_features");
unsigned fewer_cpu_features(void) __asm__("__wrap_tach_cpu_features");

unsigned fewer_cpu_features(void) {
    return real_cpu_features() & ~(unsigned)(TACH_CPU_AVX512_VNNI | TACH_CPU_NEON_DOT);
}
