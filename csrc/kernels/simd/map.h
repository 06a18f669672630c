/* Functions of one or two values, over runs and over blocks of rows. */
#ifndef TACH_KERNELS_SIMD_MAP_H
#define TACH_KERNELS_SIMD_MAP_H

#include "kernels/simd/activate.h"
#include "kernels/simd/arithmetic.h"

TACH_INLINE vfloat v_negate(vfloat x) { return -x; }
TACH_INLINE vfloat v_smaller(vfloat a, vfloat b) { return -v_larger(-a, -b); }

/* The power of two is moved toward 1 and then back, so that results near both ends of float32's
 * range overflow and underflow where they should. */
TACH_INLINE vfloat v_exp(vfloat x) {
    const vfloat bounded = v_min(v_splat(89.0f), v_max(v_splat(-104.0f), x));
    const vfloat shift = v_if_less(x, v_splat(0.0f), v_splat(32.0f), v_splat(-32.0f));
    const v_exp_parts parts = v_split_shifted_exp(bounded, shift);
    const vfloat unshift = v_if_less(x, v_splat(0.0f), v_splat(0x1p-32f), v_splat(0x1p32f));
    return parts.power * (parts.rest + 1.0f) * unshift;
}

TACH_INLINE vfloat v_expm1(vfloat x) {
    const v_exp_parts parts = v_split_exp(v_min(v_splat(2.0f), v_max(v_splat(-2.0f), x)));
    const vfloat near_zero = v_fma(parts.power, parts.rest, parts.power - 1.0f);
    return v_if_less(v_abs(x), v_splat(2.0f), near_zero, v_exp(x) - 1.0f);
}

/* max(x, 0) + log(1 + e), for e = exp(-|x|). The logarithm is 2 atanh(s), for s = e / (2 + e),
 * whose series converges quickly since s is at most 1/3. */
TACH_INLINE vfloat v_softplus(vfloat x) {
    static const float series[] = {2.0f / 15, 2.0f / 13, 2.0f / 11, 2.0f / 9,
                                   2.0f / 7,  2.0f / 5,  2.0f / 3,  2.0f};
    const vfloat e = v_exp_nonpositive(-v_abs(x)), s = e / (2.0f + e);
    /* Keeps the square from being subnormal, which is slow. */
    const vfloat bounded = v_max(v_splat(1e-10f), s), square = bounded * bounded;
    vfloat sum;
    polynomials(&square, series, 8, &sum, 1);
    return v_fma(s, sum, v_relu(x));
}

TACH_INLINE void map_unary(vfloat (*function)(vfloat), const tach_map_job *given) {
    const tach_map_job job = *given;
    for (ptrdiff_t r = 0; r < (ptrdiff_t)job.rows; r++) {
        const float *a = (const float *)job.a.values + r * job.a.stride;
        float *y = (float *)job.y + r * job.y_stride;
        if (job.a.repeats) {
            const vfloat single = function(v_splat_bits(a));
            FOR_EACH_VECTOR(job.columns, V_PUT(y, single));
        } else {
            FOR_EACH_VECTOR(job.columns, V_PUT(y, function(V_GET(a))));
        }
    }
}

TACH_INLINE void map_binary_as(vfloat (*function)(vfloat, vfloat), tach_map_job job, bool a_repeats,
                               bool b_repeats) {
    for (ptrdiff_t r = 0; r < (ptrdiff_t)job.rows; r++) {
        const float *a = (const float *)job.a.values + r * job.a.stride;
        const float *b = (const float *)job.b.values + r * job.b.stride;
        float *y = (float *)job.y + r * job.y_stride;
        const vfloat zero = v_splat(0.0f);
        const vfloat first_a = a_repeats ? v_splat(*a) : zero;
        const vfloat first_b = b_repeats ? v_splat(*b) : zero;
        FOR_EACH_VECTOR(job.columns, V_PUT(y, function(a_repeats ? first_a : V_GET(a),
                                                       b_repeats ? first_b : V_GET(b))));
    }
}

TACH_INLINE void map_binary(vfloat (*function)(vfloat, vfloat), const tach_map_job *job) {
    if (!job->a.repeats && !job->b.repeats) {
        map_binary_as(function, *job, false, false);
    } else if (!job->a.repeats) {
        map_binary_as(function, *job, false, true);
    } else if (!job->b.repeats) {
        map_binary_as(function, *job, true, false);
    } else {
        map_binary_as(function, *job, true, true);
    }
}

static void map(tach_map_op op, const tach_map_job *job) {
    switch (op) {
    case TACH_OP_COPY: map_unary(v_identity, job); break;
    case TACH_OP_NEG: map_unary(v_negate, job); break;
    case TACH_OP_ABS: map_unary(v_abs, job); break;
    case TACH_OP_SQRT: map_unary(v_sqrt, job); break;
    case TACH_OP_EXP: map_unary(v_exp, job); break;
    case TACH_OP_EXPM1: map_unary(v_expm1, job); break;
    case TACH_OP_SOFTPLUS: map_unary(v_softplus, job); break;
    case TACH_OP_ADD: map_binary(v_add, job); break;
    case TACH_OP_SUB: map_binary(v_subtract, job); break;
    case TACH_OP_MUL: map_binary(v_multiply, job); break;
    case TACH_OP_DIV: map_binary(v_divide, job); break;
    case TACH_OP_MIN: map_binary(v_smaller, job); break;
    case TACH_OP_MAX: map_binary(v_larger, job); break;
    case TACH_OP_PRELU: map_binary(v_prelu, job); break;
    }
}

/* Runs with other steps than 0 and 1 are taken as a column of one-value rows. */
static void binary(tach_binary_op op, tach_run a, tach_run b, float *y, size_t count) {
    if (count == 0) return;
    const bool is_row = a.step <= 1 && b.step <= 1;
    const tach_map_job job = {{a.values, (ptrdiff_t)a.step, a.step != 1},
                              {b.values, (ptrdiff_t)b.step, b.step != 1},
                              y,
                              1,
                              is_row ? 1 : count,
                              is_row ? count : 1};
    static const tach_map_op ops[] = {[TACH_ADD] = TACH_OP_ADD,
                                      [TACH_SUBTRACT] = TACH_OP_SUB,
                                      [TACH_MULTIPLY] = TACH_OP_MUL,
                                      [TACH_DIVIDE] = TACH_OP_DIV};
    map(ops[op], &job);
}

#endif
