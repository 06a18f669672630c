/* The operations of portable/vector.h in AVX2, FMA and F16C. */
#ifndef TACH_KERNELS_AVX2_VECTOR_H
#define TACH_KERNELS_AVX2_VECTOR_H

#include <immintrin.h>

#define LANES ((size_t)8)
#include "kernels/simd/types.h"

#define FLOAT_TILE_ROWS 6
#define FLOAT_TILE_VECTORS 2
#define INT8_TILE_ROWS 4
#define INT8_TILE_VECTORS 2
#define INT8_INPUT_SHIFT 0
#define INT8_SIGNS_APART 1

TACH_INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return _mm256_fmadd_ps(a, b, c); }

TACH_INLINE vfloat v_if_less(vfloat a, vfloat b, vfloat yes, vfloat no) {
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

TACH_INLINE vfloat v_max(vfloat a, vfloat b) { return _mm256_max_ps(a, b); }

TACH_INLINE vfloat v_min(vfloat a, vfloat b) { return _mm256_min_ps(a, b); }

TACH_INLINE vint v_max_int(vint a, vint b) {
    return (vint)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

TACH_INLINE vfloat v_swap_lanes(vfloat v, size_t distance) {
    if (distance == 4) return _mm256_permute2f128_ps(v, v, 1);
    return distance == 2 ? _mm256_permute_ps(v, 0x4e) : _mm256_permute_ps(v, 0xb1);
}

TACH_INLINE vfloat v_zip_low(vfloat a, vfloat b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}

TACH_INLINE vfloat v_zip_high(vfloat a, vfloat b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

TACH_INLINE vfloat v_sqrt(vfloat v) { return _mm256_sqrt_ps(v); }

TACH_INLINE vfloat v_load_first(const float *source, size_t count, vfloat others) {
    const vint wanted = (vint){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count;
    return _mm256_blendv_ps(others, _mm256_maskload_ps(source, (__m256i)wanted), (vfloat)wanted);
}

/* Stores in pieces, because a masked store is microcoded on AMD before Zen 4. */
TACH_INLINE void v_store_first(float *target, size_t count, vfloat v) {
    if (count == LANES) {
        v_store(target, v);
        return;
    }
    __m128 rest = _mm256_castps256_ps128(v);
    if (count & 4) {
        _mm_storeu_ps(target, rest);
        rest = _mm256_extractf128_ps(v, 1);
        target += 4;
    }
    if (count & 2) {
        memcpy(target, &rest, 2 * sizeof(float));
        rest = _mm_movehl_ps(rest, rest);
        target += 2;
    }
    if (count & 1) _mm_store_ss(target, rest);
}

TACH_INLINE vfloat v_load_half(const void *source) {
    return _mm256_cvtph_ps(_mm_loadu_si128(source));
}

TACH_INLINE void v_store_bytes(char *target, vuint v) {
    const __m256i gathered = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0c080400));
    const __m128i bytes =
        _mm_unpacklo_epi32(_mm256_castsi256_si128(gathered), _mm256_extracti128_si256(gathered, 1));
    const __m128i signs = _mm_cmpgt_epi8(_mm_setzero_si128(), bytes);
    _mm_storeu_si128((void *)target, _mm_unpacklo_epi32(_mm_abs_epi8(bytes), signs));
}

/* maddubs takes one unsigned operand, and saturates. With inputs up to 127 it is exact. */
TACH_INLINE vfloat v_dot_bytes(vfloat sums, vuint inputs, vuint weights) {
    const __m256i pairs = _mm256_maddubs_epi16((__m256i)inputs, (__m256i)weights);
    /* In assembly because GCC 12 keeps two copies of sums that it must cast, and spills them. */
    __asm__("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
    return sums;
}

#endif
