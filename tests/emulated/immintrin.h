/* Stands in for the compiler's header: SIMDe, and what it lacks or does by touching whole vectors.
 */
#ifndef TACH_TESTS_IMMINTRIN_H
#define TACH_TESTS_IMMINTRIN_H

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#define __mmask16 uint16_t
typedef float emulated_floats __attribute__((vector_size(64)));
typedef int32_t emulated_ints __attribute__((vector_size(64)));

#undef _mm512_mask_loadu_ps
static inline __m512 _mm512_mask_loadu_ps(emulated_floats v, __mmask16 mask, const float *source) {
    for (int i = 0; i < 16; i++) {
        if (mask >> i & 1) v[i] = source[i];
    }
    return v;
}

#undef _mm512_mask_storeu_ps
static inline void _mm512_mask_storeu_ps(float *target, __mmask16 mask, emulated_floats v) {
    for (int i = 0; i < 16; i++) {
        if (mask >> i & 1) target[i] = v[i];
    }
}

#undef _mm512_permute_ps
static inline __m512 _mm512_permute_ps(emulated_floats v, int order) {
    emulated_floats moved;
    for (int i = 0; i < 16; i++) moved[i] = v[i / 4 * 4 + (order >> i % 4 * 2 & 3)];
    return moved;
}

#undef _mm512_cvtepi32_epi8
static inline __m128i _mm512_cvtepi32_epi8(__m512i v) {
    typedef int8_t bytes __attribute__((vector_size(16)));
    return (__m128i) __builtin_convertvector((emulated_ints)v, bytes);
}

#endif
