/* Reductions and transposition across lanes. A reduction leaves its result in every lane. */
#ifndef TACH_KERNELS_SIMD_REDUCE_H
#define TACH_KERNELS_SIMD_REDUCE_H

/* A row's reduction is one long dependency chain, so several rows are interleaved. FOR_EACH_ROW
 * runs its body for each `r` below the constant `rows`. */
#define INTERLEAVED_ROWS ((size_t)4)
#define FOR_EACH_ROW(...)                                                                          \
    do {                                                                                           \
        TACH_UNROLL for (size_t r = 0; r < rows; r++) { __VA_ARGS__; }                             \
    } while (0)

/* Reduces the first `count` lanes, skipping the steps that would only bring in the others. The
 * result is valid in those lanes alone. */
#define V_FOLD_FIRST(v, count, combined)                                                           \
    TACH_UNROLL for (size_t level = 4; level > 0; level--) {                                       \
        const size_t distance = (size_t)1 << (level - 1);                                          \
        if (distance >= LANES || distance >= (count)) continue;                                    \
        const vfloat other = v_swap_lanes((vfloat)(v), distance);                                  \
        (v) = (combined);                                                                          \
    }

#define V_FOLD(v, combined) V_FOLD_FIRST(v, LANES, combined)

TACH_INLINE vfloat v_sum_lanes(vfloat v) {
    V_FOLD(v, v + other)
    return v;
}

TACH_INLINE vint v_max_int_lanes(vint v) {
    V_FOLD(v, v_max_int(v, (vint)other))
    return v;
}

/* Transposes LANES vectors, by interleaving row r with row r + LANES / 2, log2(LANES) times. */
TACH_INLINE void v_transpose(vfloat lines[LANES]) {
    vfloat zipped[LANES];
    TACH_UNROLL for (int turn = 0; turn < __builtin_ctz(LANES); turn++) {
        TACH_UNROLL for (size_t r = 0; r < LANES / 2; r++) {
            zipped[2 * r] = v_zip_low(lines[r], lines[r + LANES / 2]);
            zipped[2 * r + 1] = v_zip_high(lines[r], lines[r + LANES / 2]);
        }
        TACH_UNROLL for (size_t r = 0; r < LANES; r++) lines[r] = zipped[r];
    }
}

#endif
