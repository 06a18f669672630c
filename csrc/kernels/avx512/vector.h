/* The operations of portable/vector.h in AVX-512. int8 uses VNNI where WITH_VNNI is defined. */
#ifndef TACH_KERNELS_AVX512_VECTOR_H
#define TACH_KERNELS_AVX512_VECTOR_H

#include <immintrin.h>

#define LANES ((size_t)16)
#include "kernels/simd/types.h"

#define FLOAT_TILE_ROWS 6
#define FLOAT_TILE_VECTORS 4
#define INT8_TILE_VECTORS 4
#ifdef WITH_VNNI
#define INT8_TILE_ROWS 6
#define INT8_INPUT_SHIFT 128
#define INT8_SIGNS_APART 0
#else
#define INT8_TILE_ROWS 4
#define INT8_INPUT_SHIFT 0
#define INT8_SIGNS_APART 1
#endif

TACH_INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return _mm512_fmadd_ps(a, b, c); }

TACH_INLINE vfloat v_if_less(vfloat a, vfloat b, vfloat yes, vfloat no) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}

TACH_INLINE vfloat v_max(vfloat a, vfloat b) { return _mm512_max_ps(a, b); }

TACH_INLINE vfloat v_min(vfloat a, vfloat b) { return _mm512_min_ps(a, b); }

TACH_INLINE vint v_max_int(vint a, vint b) {
    return (vint)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

TACH_INLINE vfloat v_swap_lanes(vfloat v, size_t distance) {
    if (distance == 8) return _mm512_shuffle_f32x4(v, v, 0x4e);
    if (distance == 4) return _mm512_shuffle_f32x4(v, v, 0xb1);
    return distance == 2 ? _mm512_permute_ps(v, 0x4e) : _mm512_permute_ps(v, 0xb1);
}

TACH_INLINE vfloat zip_from(int32_t lane, vfloat a, vfloat b) {
    const vint order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    return _mm512_permutex2var_ps(a, (__m512i)(order + lane), b);
}

TACH_INLINE vfloat v_zip_low(vfloat a, vfloat b) { return zip_from(0, a, b); }
TACH_INLINE vfloat v_zip_high(vfloat a, vfloat b) { return zip_from(8, a, b); }

TACH_INLINE vfloat v_sqrt(vfloat v) { return _mm512_sqrt_ps(v); }

TACH_INLINE __mmask16 first_lanes(size_t count) { return (__mmask16)((1U << (count & 31)) - 1); }

TACH_INLINE vfloat v_load_first(const float *source, size_t count, vfloat others) {
    return _mm512_mask_loadu_ps(others, first_lanes(count), source);
}

TACH_INLINE void v_store_first(float *target, size_t count, vfloat v) {
    _mm512_mask_storeu_ps(target, first_lanes(count), v);
}

TACH_INLINE vfloat v_load_half(const void *source) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(source));
}

#ifdef WITH_VNNI
TACH_INLINE void v_store_bytes(char *target, vuint v) {
    const __m128i bytes = _mm512_cvtepi32_epi8((__m512i)v);
    memcpy(target, &bytes, LANES);
}

/* The sums wrap modulo 2^32, so subtracting the input offset afterwards is exact. It is in assembly
 * because GCC 12 copies and spills the sums around the intrinsic. */
TACH_INLINE vfloat v_dot_bytes(vfloat sums, vuint inputs, vuint weights) {
#ifdef __AVX512F__
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
    return sums;
#else /* emulated, in tests */
    return (vfloat)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)inputs, (__m512i)weights);
#endif
}
#else
TACH_INLINE void v_store_bytes(char *target, vuint v) {
    const __m128i bytes = _mm512_cvtepi32_epi8((__m512i)v);
    const __m128i sizes = _mm_abs_epi8(bytes), signs = _mm_cmpgt_epi8(_mm_setzero_si128(), bytes);
    _mm_storeu_si128((void *)target, _mm_unpacklo_epi32(sizes, signs));
    _mm_storeu_si128((void *)(target + LANES), _mm_unpackhi_epi32(sizes, signs));
}

/* As in AVX2. */
TACH_INLINE vfloat v_dot_bytes(vfloat sums, vuint inputs, vuint weights) {
    const __m512i pairs = _mm512_maddubs_epi16((__m512i)inputs, (__m512i)weights);
    const __m512i fours = _mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
#ifdef __AVX512F__
    __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(fours));
    return sums;
#else
    return (vfloat)((vuint)sums + (vuint)fours);
#endif
}
#endif

#endif
