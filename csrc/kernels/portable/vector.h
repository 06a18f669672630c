/* Vector operations without intrinsics, for any CPU. Each ISA implements these and the ones in
 * lanes.h. */
#ifndef TACH_KERNELS_PORTABLE_VECTOR_H
#define TACH_KERNELS_PORTABLE_VECTOR_H

#include "kernels/portable/lanes.h"

#define FLOAT_TILE_ROWS 3
#define FLOAT_TILE_VECTORS 4
#define INT8_TILE_ROWS 2
#define INT8_TILE_VECTORS 4
/* The offset that v_dot_bytes needs added to each input byte. */
#define INT8_INPUT_SHIFT 0
/* Set to 1 where v_dot_bytes takes only inputs of 0 to 127. v_store_bytes then writes each group of
 * four inputs as four absolute values followed by four sign masks. XOR with the mask turns a weight
 * w into -w - 1, so a negative input x contributes x * w - |x|. To cancel that, each sum starts
 * from the sum of |x| over its row's negative inputs. */
#define INT8_SIGNS_APART 0

/* a * b + c, fused where the ISA can. */
TACH_INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return a * b + c; }

/* The maximum, or NaN where b is NaN. */
TACH_INLINE vfloat v_max(vfloat a, vfloat b) { return v_if_less(b, a, a, b); }
TACH_INLINE vfloat v_min(vfloat a, vfloat b) { return v_if_less(a, b, a, b); }

TACH_INLINE vint v_max_int(vint a, vint b) { return ((a > b) & a) | ((a <= b) & b); }

TACH_INLINE vfloat v_sqrt(vfloat v) {
    for (size_t i = 0; i < LANES; i++) v[i] = __builtin_sqrtf(v[i]);
    return v;
}

/* Loads LANES finite float16 values. */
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
    /* A subnormal float16 has no implicit leading 1, so subtract the one that was just added. */
    const vint excess = (vint)(normal - 0x1p-14f);
    return (vfloat)((vuint)(normal + (vfloat)(excess & (excess >> 31))) | sign);
}

/* Stores the low byte of each lane. */
TACH_INLINE void v_store_bytes(char *target, vuint v) {
    for (size_t i = 0; i < LANES; i++) ((unsigned char *)target)[i] = (unsigned char)v[i];
}

/* Adds the dot product of four input bytes and four weight bytes to each lane. The sums are int32
 * bits, stored in a tile's float vectors. */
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
