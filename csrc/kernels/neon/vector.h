/* The operations of portable/vector.h in 64-bit NEON. */
#ifndef TACH_KERNELS_NEON_VECTOR_H
#define TACH_KERNELS_NEON_VECTOR_H

#include <arm_neon.h>

#include "kernels/portable/lanes.h"

#define FLOAT_TILE_ROWS 6
#define FLOAT_TILE_VECTORS 4
#define INT8_TILE_ROWS 4
#define INT8_TILE_VECTORS 4
#define INT8_INPUT_SHIFT 0
#define INT8_SIGNS_APART 0

TACH_INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return vfmaq_f32(c, a, b); }

TACH_INLINE vfloat v_max(vfloat a, vfloat b) { return vmaxq_f32(a, b); }

TACH_INLINE vfloat v_min(vfloat a, vfloat b) { return vminq_f32(a, b); }

TACH_INLINE vint v_max_int(vint a, vint b) { return vmaxq_s32(a, b); }

TACH_INLINE vfloat v_sqrt(vfloat v) { return vsqrtq_f32(v); }

TACH_INLINE vfloat v_load_half(const void *source) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(source)));
}

TACH_INLINE void v_store_bytes(char *target, vuint v) {
    const uint16x4_t halves = vmovn_u32(v);
    const uint8x8_t bytes = vmovn_u16(vcombine_u16(halves, halves));
    memcpy(target, &bytes, LANES);
}

TACH_INLINE vfloat v_dot_bytes(vfloat sums, vuint inputs, vuint weights) {
    const int8x16_t a = (int8x16_t)inputs, b = (int8x16_t)weights;
#ifdef __ARM_FEATURE_DOTPROD
    return (vfloat)vdotq_s32((vint)sums, a, b);
#else
    /* Two products of +-127 fit in 16 bits. */
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    return (vfloat)vpadalq_s16((vint)sums, pairs);
#endif
}

#endif
