/* Vector operations with no intrinsics, for any CPU. Each ISA has the same ones. */
#ifndef TACH_KERNELS_PORTABLE_VECTOR_H
#define TACH_KERNELS_PORTABLE_VECTOR_H

#define LANES ((size_t)4)
#include "kernels/simd/types.h"

#define FLOAT_TILE_ROWS 3
#define FLOAT_TILE_VECTORS 4
#define INT8_TILE_ROWS 2
#define INT8_TILE_VECTORS 4
/* What v_dot_bytes wants added to each input byte. */
#define INT8_INPUT_SHIFT 0

/* a * b + c, fused where the ISA can. */
TACH_INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return a * b + c; }

/* a < b ? yes : no */
TACH_INLINE vfloat v_if_less(vfloat a, vfloat b, vfloat yes, vfloat no) {
    const vint less = a < b;
    return (vfloat)((less & (vint)yes) | (~less & (vint)no));
}

/* b where either is NaN. */
TACH_INLINE vfloat v_max(vfloat a, vfloat b) { return v_if_less(b, a, a, b); }

TACH_INLINE vint v_max_int(vint a, vint b) { return ((a > b) & a) | ((a <= b) & b); }

/* Lanes turned so that folding at distances LANES / 2, ..., 2, 1 meets every lane once. */
TACH_INLINE vfloat v_swap_lanes(vfloat v, size_t distance) {
    return distance == 2 ? (vfloat){v[2], v[3], v[0], v[1]} : (vfloat){v[1], v[0], v[3], v[2]};
}

/* Lanes of a and b in turn: from their low halves, or their high ones. */
TACH_INLINE vfloat v_zip_low(vfloat a, vfloat b) { return (vfloat){a[0], b[0], a[1], b[1]}; }
TACH_INLINE vfloat v_zip_high(vfloat a, vfloat b) { return (vfloat){a[2], b[2], a[3], b[3]}; }

TACH_INLINE vfloat v_sqrt(vfloat v) {
    for (size_t i = 0; i < LANES; i++) v[i] = __builtin_sqrtf(v[i]);
    return v;
}

/* The first `count` lanes, 1 to LANES; no other memory is touched. */
TACH_INLINE vfloat v_load_first(const float *source, size_t count, vfloat others) {
    if (count == LANES) return v_load(source);
    return (vfloat){source[0], count > 1 ? source[1] : others[1], count > 2 ? source[2] : others[2],
                    others[3]};
}

TACH_INLINE void v_store_first(float *target, size_t count, vfloat v) {
    target[0] = v[0];
    if (count > 1) target[1] = v[1];
    if (count > 2) target[2] = v[2];
    if (count > 3) target[3] = v[3];
}

/* LANES finite halves. */
TACH_INLINE vfloat v_load_half(const void *source) {
    typedef uint16_t vhalf __attribute__((vector_size(LANES * 2)));
    vhalf halves;
    memcpy(&halves, source, sizeof halves);
    const vuint bits = __builtin_convertvector(halves, vuint);
    const vfloat normal = (vfloat)(((bits & 0x7fffU) << 13) + ((127U - 15U) << 23));
    /* A subnormal half has no leading one: take off the one that it was just given. */
    const vfloat size = v_if_less(normal, v_splat(0x1p-14f), normal * 2.0f - 0x1p-14f, normal);
    return (vfloat)((vuint)size | (bits & 0x8000U) << 16);
}

/* Each lane's low byte. */
TACH_INLINE void v_store_bytes(char *target, vuint v) {
    for (size_t i = 0; i < LANES; i++) ((unsigned char *)target)[i] = (unsigned char)v[i];
}

/* Adds to each lane the products of its four input bytes and four weight bytes. */
TACH_INLINE vuint v_dot_bytes(vuint sums, vuint inputs, vuint weights) {
    typedef int16_t vshort __attribute__((vector_size(LANES * 4)));
    typedef uint16_t vushort __attribute__((vector_size(LANES * 4)));
    const vshort low =
        ((vshort)((vushort)inputs << 8) >> 8) * ((vshort)((vushort)weights << 8) >> 8);
    const vshort high = ((vshort)inputs >> 8) * ((vshort)weights >> 8);
    /* Two products of +-127 fit in 16 bits. */
    const vint pairs = (vint)(low + high);
    return sums + (vuint)(((vint)((vuint)pairs << 16) >> 16) + (pairs >> 16));
}

#endif
