/* Converts between float32 and the bits of a float16. */
#ifndef TACH_CORE_HALF_H
#define TACH_CORE_HALF_H

#include <math.h>
#include <stdint.h>
#include <string.h>

/* Floats of this magnitude or more round to infinity in float16. */
#define TACH_HALF_OVERFLOW 65520.0f

static inline uint32_t tach_bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Rounds to nearest, ties to even. `value` is within half's range. */
static inline uint16_t tach_round_to_half(float value) {
    const uint32_t sign = (tach_bits_of(value) >> 16) & 0x8000;
    const float size = fabsf(value);
    /* Floats near 0.5 are spaced like half's subnormal numbers, so the addition rounds. */
    if (size < 0x1p-14f) return (uint16_t)(sign | (tach_bits_of(size + 0.5f) - tach_bits_of(0.5f)));
    const uint32_t rebiased = tach_bits_of(size) - ((127 - 15) << 23);
    return (uint16_t)(sign | (rebiased + 0xfff + ((rebiased >> 13) & 1)) >> 13);
}

static inline float tach_from_half(uint32_t half) {
    const uint32_t exponent = (half >> 10) & 0x1f, fraction = half & 0x3ff;
    /* No intermediate value is subnormal, so the host's flush-to-zero mode has no effect. */
    const float size = exponent == 0x1f ? INFINITY
                       : exponent == 0
                           ? (float)fraction * 0x1p-24f
                           : (float)(fraction | 0x400) * 0x1p-25f * (float)(1 << exponent);
    return half & 0x8000 ? -size : size;
}

#endif
