/* Subnormal numbers take many CPUs a hundred times as long as others do. */
#ifndef TACH_CORE_SUBNORMALS_H
#define TACH_CORE_SUBNORMALS_H

#include <stdint.h>

/* The control register of this thread's floating-point unit. */
typedef uint64_t tach_float_mode;

static inline void tach_set_float_mode(tach_float_mode mode) {
#if defined(__x86_64__)
    const uint32_t bits = (uint32_t)mode;
    __asm__ volatile("ldmxcsr %0" : : "m"(bits) : "memory");
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
#else
    (void)mode;
#endif
}

/* Makes this thread treat subnormal inputs and results as zero, and gives the mode to restore. */
static inline tach_float_mode tach_flush_subnormals(void) {
    tach_float_mode mode = 0;
#if defined(__x86_64__)
    uint32_t bits = 0;
    __asm__ volatile("stmxcsr %0" : "=m"(bits));
    mode = bits;
    tach_set_float_mode(mode | 0x8040); /* flush to zero, and denormals are zero */
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    tach_set_float_mode(mode | 1U << 24);
#endif
    return mode;
}

#endif
