/* Vector operations with no intrinsics, for any CPU. Each ISA has these and those of
 * lanes.h. */
#ifndef TACH_KERNELS_PORTABLE_VECTOR_H
#define TACH_KERNELS_PORTABLE_VECTOR_H

#include "kernels/portable/lanes.h"

#define FLOAT_TILE_ROWS 3
#define FLOAT_TILE_VECTORS 4
#define INT8_TILE_ROWS 2
#define INT8_TILE_VECTORS 4
/* What v_dot_bytes wants added to each input byte. */
#define INT8_INPUT_SHIFT 0
/* Where v_dot_bytes takes only inputs of 0 to 127, v_store_bytes writes each four as their sizes,
 * and then four bytes that are all ones for a negative one. Those flip the weight's bits, which
 * gives x * w - |x|, so a sum starts from the sizes of its row's negative inputs. */
#define INT8_SIGNS_APART 0

/* a * b + c, fused where the ISA can. */
TACH_INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return a * b + c; }

/* NaN where b is. */
TACH_INLINE vfloat v_max(vfloat a, vfloat b) { return v_if_less(b, a, a, b); }
TACH_INLINE vfloat v_min(vfloat a, vfloat b) { return v_if_less(a, b, a, b); }

TACH_INLINE vint v_max_int(vint a, vint b) { return ((a > b) & a) | ((a <= b) & b); }

TACH_INLINE vfloat v_sqrt(vfloat v) {
    for (size_t i = 0; i < LANES; i++) v[i] = __builtin_sqrtf(v[i]);
    return v;
}

/* LANES finite halves. */
TACH_INLINE vfloat v_load_half(const void *source) {
    /* GCC widens half a vector in four instructions, and a whole one in one. */
    typedef uint64_t vlong __attribute__((vector_size(LANES * 4)));
    typedef uint16_t vhalf __attribute__((vector_size(LANES * 4)));
    typedef uint32_t vwide __attribute__((vector_size(LANES * 8)));
    uint64_t halves = 0;
    memcpy(&halves, source, sizeof halves);
    const vwide wide = __builtin_convertvector((vhalf)(vlong){halves, 0}, vwide);
    const vuint bits = (vuint)v_load(&wide) << 16, sign = bits & 0x80000000U;
    const vfloat normal = (vfloat)(((bits ^ sign) >> 3) + ((127U - 15U) << 23));
    /* A subnormal half has no leading one: take off the one that it was just given. */
    const vint excess = (vint)(normal - 0x1p-14f);
    return (vfloat)((vuint)(normal + (vfloat)(excess & (excess >> 31))) | sign);
}

/* Each lane's low byte. */
TACH_INLINE void v_store_bytes(char *target, vuint v) {
    for (size_t i = 0; i < LANES; i++) ((unsigned char *)target)[i] = (unsigned char)v[i];
}

/* Adds to each lane the products of its four input bytes and four weight bytes. The sums are
 * integers, held in a tile's floats. */
TACH_INLINE vfloat v_dot_bytes(vfloat sums, vuint inputs, vuint weights) {
    typedef int16_t vshort __attribute__((vector_size(LANES * 4)));
    typedef uint16_t vushort __attribute__((vector_size(LANES * 4)));
    const vshort low =
        ((vshort)((vushort)inputs << 8) >> 8) * ((vshort)((vushort)weights << 8) >> 8);
    const vshort high = ((vshort)inputs >> 8) * ((vshort)weights >> 8);
    /* Two products of +-127 fit in 16 bits. */
    const vint pairs = (vint)(low + high);
    return (vfloat)((vuint)sums + (vuint)(((vint)((vuint)pairs << 16) >> 16) + (pairs >> 16)));
}

#endif
