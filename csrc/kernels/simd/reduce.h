/* Reductions across a vector. Each leaves its result in every lane. */
#ifndef TACH_KERNELS_SIMD_REDUCE_H
#define TACH_KERNELS_SIMD_REDUCE_H

#define V_FOLD(v, combined)                                                                        \
    TACH_UNROLL for (size_t level = 4; level > 0; level--) {                                       \
        const size_t distance = (size_t)1 << (level - 1);                                          \
        if (distance >= LANES) continue;                                                           \
        const vfloat other = v_swap_lanes((vfloat)(v), distance);                                  \
        (v) = (combined);                                                                          \
    }

TACH_INLINE vfloat v_sum_lanes(vfloat v) {
    V_FOLD(v, v + other)
    return v;
}

TACH_INLINE vfloat v_max_lanes(vfloat v) {
    V_FOLD(v, v_max(v, other))
    return v;
}

TACH_INLINE vint v_max_int_lanes(vint v) {
    V_FOLD(v, v_max_int(v, (vint)other))
    return v;
}

#endif
