// The GPU's mathematical functions, as far off as the CUDA Programming Guide allows. The C
// library's are nearly exact, so a test that leaned on that would pass here and fail on a card.
#ifndef TACH_EMULATOR_INEXACT_H
#define TACH_EMULATOR_INEXACT_H

#include <math.h>
#include <stdint.h>

// Off by up to `ulps` last places, and by the same each time. Zeros, infinities and powers of two,
// such as exp(0) and a saturated tanh, stay exact, and are never crossed.
inline float inexact(float value, int ulps) {
    constexpr int fraction_mask = (1 << 23) - 1;
    const auto bits = __builtin_bit_cast(uint32_t, value);
    const auto fraction = int(bits & fraction_mask);
    if (!fraction || !__builtin_isnormal(value)) return value;
    const int moved = fraction + int(bits * 0x9e3779b1u >> 16) % (2 * ulps + 1) - ulps;
    if (moved < 0 || moved > fraction_mask) return value;
    return __builtin_bit_cast(float, bits - uint32_t(fraction) + uint32_t(moved));
}

#define erfcf(x) inexact(erfcf(x), 4)
#define expf(x) inexact(expf(x), 2)
#define expm1f(x) inexact(expm1f(x), 1)
#define logf(x) inexact(logf(x), 1)
#define powf(x, y) inexact(powf(x, y), 4)
#define rsqrtf(x) inexact(1.0f / sqrtf(x), 2)
#define tanhf(x) inexact(tanhf(x), 2)

#endif
