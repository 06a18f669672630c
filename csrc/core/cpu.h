#ifndef TACH_CORE_CPU_H
#define TACH_CORE_CPU_H

enum {
    TACH_CPU_AVX2 = 1,   /* with FMA and F16C */
    TACH_CPU_AVX512 = 2, /* F, BW, DQ and VL */
    TACH_CPU_AVX512_VNNI = 4,
    TACH_CPU_NEON_DOT = 8 /* plain NEON is part of every 64-bit Arm */
};

/* Returns the features that both the CPU and the operating system support. */
unsigned tach_cpu_features(void);

#endif
