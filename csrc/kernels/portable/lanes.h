/* Selects and shuffles lanes in vectors of four. Compilers generate good code for these, so NEON
 * uses them too. */
#ifndef TACH_KERNELS_PORTABLE_LANES_H
#define TACH_KERNELS_PORTABLE_LANES_H

#define LANES ((size_t)4)
#include "kernels/simd/types.h"

/* a < b ? yes : no */
TACH_INLINE vfloat v_if_less(vfloat a, vfloat b, vfloat yes, vfloat no) {
    const vint less = a < b;
    return (vfloat)((less & (vint)yes) | (~less & (vint)no));
}

/* Permutes the lanes so that combining at distances LANES / 2, ..., 2, 1 includes each lane exactly
 * once. */
TACH_INLINE vfloat v_swap_lanes(vfloat v, size_t distance) {
    return distance == 2 ? (vfloat){v[2], v[3], v[0], v[1]} : (vfloat){v[1], v[0], v[3], v[2]};
}

/* Interleaves the lanes of a and b, from their low halves or from their high halves. */
TACH_INLINE vfloat v_zip_low(vfloat a, vfloat b) { return (vfloat){a[0], b[0], a[1], b[1]}; }
TACH_INLINE vfloat v_zip_high(vfloat a, vfloat b) { return (vfloat){a[2], b[2], a[3], b[3]}; }

/* These load or store the first `count` lanes, 1 to LANES, and touch no other memory. */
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

#endif
